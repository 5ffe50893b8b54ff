"""The two output streams of one command: colour, widths, messages, and the progress bar's line.

Rich is imported only when something is rendered, so that output for programs starts without it.
"""

import io
import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, TextIO

from tensorcli.render.words import escape

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_MOST_NOTES = 20
ColorMode = Literal["auto", "always", "never"]
# The width of a report that goes to a file or a pipe. Each item then stays on one line, for grep.
UNLIMITED = 1 << 16
_ASCII_DRAWING = str.maketrans(
    "│├└─━╸╺×·…⋮→←±░▒▓█▁▂▃▄▅▆▇▀▄≤≥▶◀▲◆▸▾✓↑↓", "||`-===x.~:><~:+%#_.,:-=+#_<>><^*+-.^v"
)
_ERASE_LINE = "\r\x1b[K"
# A long report goes out in parts of about so many segments, and so needs little memory.
_SEGMENTS_AT_A_TIME = 2048


def make_console(width: int, *, color: bool, true_color: bool = False) -> "Console":
    """A console that reads nothing in a name as markup, and nothing from the environment."""
    from rich.console import Console

    return Console(
        file=io.StringIO(),
        width=width,
        height=UNLIMITED,
        color_system=("truecolor" if true_color else "256") if color else None,
        force_terminal=color,
        no_color=False,
        force_jupyter=False,
        markup=False,
        emoji=False,
        highlight=False,
        _environ={},
    )


def rendered(console: "Console", renderable: "RenderableType") -> str:
    with console.capture() as capture:
        console.print(renderable, crop=False, end="")
    return capture.get()


def plain_text(renderable: "RenderableType", width: int = UNLIMITED) -> str:
    """A report without colour, for a file or an exception."""
    return rendered(make_console(width, color=False), renderable)


def is_terminal(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal that understands escape codes."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def encoded(text: str, encoding: str) -> bytes:
    """Encode text for a stream. ASCII replaces the line and shade characters that its encoding lacks."""
    try:
        return text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_ASCII_DRAWING).encode(encoding, "backslashreplace")


def _send(data: str | bytes, stream: TextIO) -> None:
    stream.flush()
    stream.buffer.write(encoded(data, stream.encoding) if isinstance(data, str) else data)
    stream.buffer.flush()


def terminal_width(stream: TextIO, default: int) -> int:
    """The terminal's width. Files and pipes get `default`, unless COLUMNS is set."""
    with suppress(KeyError, ValueError):
        if (columns := int(os.environ["COLUMNS"])) > 0:
            return columns
    with suppress(OSError, ValueError, AttributeError):
        return os.get_terminal_size(stream.fileno()).columns or default
    return default


class Terminal:
    def __init__(self, color: ColorMode = "auto") -> None:
        self.out, self.err = sys.stdout, sys.stderr
        self.color = color
        # Every note of the command, each once, for JSON.
        self.notes: dict[str, None] = {}
        # Whether the last line of stderr may hold a status. Whoever writes takes the lock and erases it.
        self.shows_status = False
        self._is_status_drawn = False
        self._lock = threading.RLock()

    def has_color(self, stream: TextIO) -> bool:
        if self.color != "auto":
            return self.color == "always"
        return is_terminal(stream) and not os.environ.get("NO_COLOR")

    def console(self, stream: TextIO, piped_width: int) -> "Console":
        true_color = os.environ.get("COLORTERM", "").lower() in ("truecolor", "24bit")
        width = terminal_width(stream, piped_width)
        return make_console(width, color=self.has_color(stream), true_color=true_color)

    def write(self, data: str | bytes) -> None:
        """Write results to stdout."""
        with self._lock:
            if self.shows_status and self.out.isatty():
                self.retire_status()
            _send(data, self.out)

    def show(self, report: "RenderableType", piped_width: int = UNLIMITED) -> None:
        """Write a report for people to stdout."""
        from rich.segment import Segments

        console, held = self.console(self.out, piped_width), []
        for segment in console.render(report):
            held.append(segment)
            if len(held) >= _SEGMENTS_AT_A_TIME and segment.text.endswith("\n"):
                self.write(rendered(console, Segments(held)))
                held = []
        self.write(rendered(console, Segments(held)))

    def error(self, text: str) -> None:
        self._message("error:", "bold red", text)

    def note(self, text: str) -> None:
        """Print a note once. Past a limit no more are printed, so that they cannot bury the result."""
        if text not in self.notes:
            self.notes[text] = None
            if (count := len(self.notes)) <= _MOST_NOTES + 1:
                more = "there are more notes, which --json lists"
                self._message("note:", "cyan", text if count <= _MOST_NOTES else more)

    def _message(self, label: str, style: str, text: str) -> None:
        # Only a line break before an indented line is the message's own; any other came with a name.
        body = "\n  ".join(map(escape, text.split("\n  ")))
        if self.has_color(self.err):
            from rich.text import Text

            label = rendered(make_console(UNLIMITED, color=True), Text(label, style))
        with self._lock:
            self._erase_status()
            self._send_to_stderr(f"{label} {body}\n")

    def _send_to_stderr(self, text: str) -> None:
        # A stderr that is closed or full must not change how the command ends.
        with suppress(OSError):
            _send(text, self.err)

    def draw_status(self, text: str) -> None:
        # A write that waits for a pager holds the lock, and the pager's screen must be left alone.
        if self._lock.acquire(blocking=False):
            try:
                if self.shows_status:
                    self._is_status_drawn = True
                    self._send_to_stderr(f"\r{text}\x1b[K")
            finally:
                self._lock.release()

    def _erase_status(self) -> None:
        if self._is_status_drawn:
            self._is_status_drawn = False
            self._send_to_stderr(_ERASE_LINE)

    def retire_status(self) -> None:
        with self._lock:
            self.shows_status = False
            self._erase_status()
