"""One line of progress."""

from collections.abc import Iterator

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.segment import Segment

from tensorcli.core.disk import format_size
from tensorcli.render.reports.lines import Line, Report, pad_right, styled, text_width
from tensorcli.render.reports.styles import ACCENT, FAINT
from tensorcli.render.words import escape

_LONGEST_BAR = 40


class DownloadLine(Report):
    """Progress for bytes that arrive before any pass starts, such as a whole file or a long listing."""

    def __init__(self, received: int, seconds: float) -> None:
        self.text = f"fetched {format_size(received)}  {format_size(received / max(seconds, 1e-3))}/s"

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        yield styled(self.text[: width - 1])


class ProgressLine(Report):
    def __init__(self, label: str, done: float, total: float, seconds: float, received: int = 0) -> None:
        self.received = received
        self.label, self.done, self.total = escape(label), done, max(total, done, 1)
        self.rate = done / max(seconds, 1e-3)

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        done, total, rate = self.done, self.total, self.rate
        left = "{}:{:02}".format(*divmod(round((total - done) / rate), 60)) if rate else "-:--"
        figures = f"{format_size(done):>10} of {format_size(total)}  {format_size(rate):>10}/s  {left} left"
        if self.received:
            # On a slow link it moves long before a task is done.
            figures += f"  fetched {format_size(self.received):>10}"
        # A line that wrapped could not be erased.
        length = min(_LONGEST_BAR, width - text_width(self.label) - len(figures) - 3)
        if length < 4:
            yield Segment.adjust_line_length(styled(f"{self.label} {' '.join(figures.split())}"), width - 1)
            return
        bar = ProgressBar(total, done, length, style=FAINT, complete_style=ACCENT, finished_style=ACCENT)
        yield styled(f"{self.label} ") + pad_right(list(console.render(bar)), length) + styled(f" {figures}")
