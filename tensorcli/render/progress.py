"""The progress bar on stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorcli.core.sizes import format_size
from tensorcli.engines.base import Progress
from tensorcli.render.terminal import ACCENT, FAINT, escape, is_terminal, paint, status_line, terminal_width

QUIET_SECONDS = 1.0
REDRAW_SECONDS = 0.1
_LONGEST_BAR = 40


class _Task:
    """All passes of one label, so that many short ones make one bar that does not jump."""

    def __init__(self, label: str) -> None:
        self.label = escape(label)
        self.done = self.total = 0.0
        self.started = time.monotonic()

    def line(self, width: int) -> str:
        done, total = self.done, max(self.total, self.done, 1)
        rate = done / max(time.monotonic() - self.started, 1e-3)
        left = "{}:{:02}".format(*divmod(round((total - done) / rate), 60)) if rate else "-:--"
        figures = f"{format_size(done):>10} of {format_size(total)}  {format_size(rate):>10}/s  {left} left"
        # A line that wrapped could not be erased.
        length = min(_LONGEST_BAR, width - len(self.label) - len(figures) - 3)
        if length < 4:
            return f"{self.label} {' '.join(figures.split())}"[: width - 1]
        filled = round(length * done / total)
        bar = paint("━" * filled, ACCENT, sys.stderr) + paint("─" * (length - filled), FAINT, sys.stderr)
        return f"{self.label} {bar} {figures}"


class TerminalProgress(Progress):
    """Draws from a thread of its own, so that the bar comes up during a long task too."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._tasks: dict[str, _Task] = {}
        self._running: list[_Task] = []
        self._shown: _Task | None = None
        self._closed = threading.Event()
        status_line.allowed = is_terminal(sys.stderr)

    @contextmanager
    def track(self, label: str, total_bytes: int) -> Iterator[Callable[[float], None]]:
        if not (total_bytes and status_line.allowed):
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
        while not self._closed.wait(pause) and self._shown is not None:
            status_line.draw(self._shown.line(terminal_width(80, sys.stderr)))
            pause = REDRAW_SECONDS

    def close(self) -> None:
        self._closed.set()
        status_line.retire()
