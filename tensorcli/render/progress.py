"""The progress bar on stderr."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorcli.engines.base import Progress
from tensorcli.render.terminal import Terminal, is_terminal, rendered

QUIET_SECONDS = 1.0
REDRAW_SECONDS = 0.1


class _Task:
    """The progress of all passes with one label. Many short passes then make one bar that does not jump."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.done = self.total = 0.0
        self.started = time.monotonic()


class TerminalProgress(Progress):
    """Draws from a thread of its own, so that the bar comes up during a long task too."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._started = time.monotonic()
        self._tasks: dict[str, _Task] = {}
        self._running: list[_Task] = []
        self._shown: _Task | None = None
        self._received = 0
        self._closed, self._is_drawing, self._lock = threading.Event(), False, threading.Lock()
        terminal.shows_status = is_terminal(terminal.err)

    @contextmanager
    def track(self, label: str, total_bytes: int) -> Iterator[Callable[[float], None]]:
        if not (total_bytes and self._terminal.shows_status):
            yield lambda done: None
            return
        task = self._tasks.setdefault(label, _Task(label))
        task.total += total_bytes
        remaining = float(total_bytes)

        def advance(done: float) -> None:
            nonlocal remaining
            remaining -= done
            task.done += done

        self._running.append(task)
        self._shown = self._running[0]
        self._start_drawing()
        try:
            yield advance
        finally:
            task.total -= remaining
            self._running.remove(task)
            self._shown = self._running[0] if self._running else task

    def received(self, count: int) -> None:
        if self._terminal.shows_status:
            with self._lock:
                self._received += count
            self._start_drawing()

    def _start_drawing(self) -> None:
        with self._lock:
            was_drawing, self._is_drawing = self._is_drawing, True
        if not was_drawing:
            threading.Thread(target=self._keep_drawing, name="progress", daemon=True).start()

    def _keep_drawing(self) -> None:
        pause = max(REDRAW_SECONDS, self._started + QUIET_SECONDS - time.monotonic())
        while not self._closed.wait(pause):
            # Imported only now, because most jobs are over before there is a bar to draw.
            from tensorcli.render.reports.progress_bar import DownloadLine, ProgressLine

            now, task = time.monotonic(), self._shown
            line = (
                DownloadLine(self._received, now - self._started)
                if task is None
                else ProgressLine(task.label, task.done, task.total, now - task.started, self._received)
            )
            console = self._terminal.console(self._terminal.err, 80)
            self._terminal.draw_status(rendered(console, line).rstrip("\n"))
            pause = REDRAW_SECONDS

    def close(self) -> None:
        self._closed.set()
        self._terminal.retire_status()
