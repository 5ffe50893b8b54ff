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
    """All passes of one label, so that many short ones make one bar that does not jump."""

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
        self._closed = threading.Event()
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

        first = self._shown is None
        self._running.append(task)
        self._shown = self._running[0]
        if first:
            threading.Thread(target=self._keep_drawing, name="progress", daemon=True).start()
        try:
            yield advance
        finally:
            task.total -= remaining
            self._running.remove(task)
            self._shown = self._running[0] if self._running else task

    def _keep_drawing(self) -> None:
        pause = max(REDRAW_SECONDS, self._started + QUIET_SECONDS - time.monotonic())
        while not self._closed.wait(pause) and (task := self._shown) is not None:
            # Imported only now, because most jobs are over before there is a bar to draw.
            from tensorcli.render.reports.progress_bar import ProgressLine

            line = ProgressLine(task.label, task.done, task.total, time.monotonic() - task.started)
            console = self._terminal.console(self._terminal.err, 80)
            self._terminal.draw_status(rendered(console, line).rstrip("\n"))
            pause = REDRAW_SECONDS

    def close(self) -> None:
        self._closed.set()
        self._terminal.retire_status()
