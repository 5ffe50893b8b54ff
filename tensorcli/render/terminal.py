"""The two output streams: colour, escaping, widths, and the line that a progress bar lives on.

Renderers lay out plain strings, and `paint` puts colour codes in them. Foreign text must pass through
`escape` first, so those codes are the only control characters that a line can hold.
"""

import os
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Literal, TextIO

ColorMode = Literal["auto", "always", "never"]

# The terminal's own palette, so that they suit dark and light backgrounds alike.
STRONG = "bold"
FAINT = "dim"
ACCENT = "cyan"
GROUP = "bold blue"
GOOD = "bold green"
WARN = "yellow"
BAD = "bold red"

_COLOR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Outside Latin text, punctuation, mathematics and box drawing, a character may take no cell or two.
_MAYBE_NOT_NARROW = re.compile("[^ -\u02ff\u2010-\u2027\u2190-\u22ff\u2500-\u25fc]")
_ASCII_DRAWING = str.maketrans("│├└─━×·…⋮→±░▒▓█▁▂▃▄▅▆▇", "||`-=x.~:>~:+%#_.,:-=+")
_ERASE_LINE = "\r\x1b[K"
_color_mode: ColorMode = "auto"


def set_color(mode: ColorMode) -> None:
    global _color_mode
    _color_mode = mode
    has_color.cache_clear()


def is_terminal(stream: TextIO | None) -> bool:
    """Whether the stream is a terminal that understands escape codes."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


@lru_cache(2)
def has_color(stream: TextIO | None) -> bool:
    if _color_mode != "auto":
        return _color_mode == "always"
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


@cache
def _color_codes(style: str) -> list[str]:
    from rich.color import ColorSystem
    from rich.style import Style

    return Style.parse(style).render("\0", color_system=ColorSystem.EIGHT_BIT).split("\0")


def paint(text: str, style: str, stream: TextIO | None = None) -> str:
    """`text` in a Rich style, if the stream that it is meant for (stdout by default) has colour."""
    return text.join(_color_codes(style)) if text and style and has_color(stream or sys.stdout) else text


def unpainted(text: str) -> str:
    return _COLOR_CODE.sub("", text) if "\x1b" in text else text


def escape(text: str) -> str:
    """Foreign text with its control characters and lone surrogates spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def width_of(text: str) -> int:
    """How many cells of a terminal the text takes."""
    if text.isascii() and "\x1b" not in text:
        return len(text)
    text = unpainted(text)
    if not _MAYBE_NOT_NARROW.search(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def terminal_width(default: int, stream: TextIO | None = None) -> int:
    """`default` is for files and pipes, unless COLUMNS is set."""
    with suppress(KeyError, ValueError):
        if (columns := int(os.environ["COLUMNS"])) > 0:
            return columns
    with suppress(OSError, ValueError, AttributeError):
        return os.get_terminal_size((stream or sys.stdout).fileno()).columns or default
    return default


def _encode(text: str, stream: TextIO) -> bytes:
    try:
        return text.encode(stream.encoding)
    except UnicodeEncodeError:
        return text.translate(_ASCII_DRAWING).encode(stream.encoding, "backslashreplace")


def _send(data: str | bytes, stream: TextIO) -> None:
    stream.flush()
    stream.buffer.write(_encode(data, stream) if isinstance(data, str) else data)
    stream.buffer.flush()


def _send_to_stderr(text: str) -> None:
    # A stderr that is closed or full must not change how the command ends.
    if sys.stderr is not None:
        with suppress(OSError):
            _send(text, sys.stderr)


class StatusLine:
    """The last line of the terminal on stderr. Whoever writes holds the lock and erases it first."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.allowed = False
        self._drawn = False

    def draw(self, text: str) -> None:
        # A write that waits for a pager holds the lock, and the pager's screen must be left alone.
        if self.lock.acquire(blocking=False):
            try:
                if self.allowed:
                    self._drawn = True
                    _send_to_stderr(f"\r{text}\x1b[K")
            finally:
                self.lock.release()

    def erase(self) -> None:
        with self.lock:
            if self._drawn:
                self._drawn = False
                _send_to_stderr(_ERASE_LINE)

    def retire(self) -> None:
        with self.lock:
            self.allowed = False
            self.erase()


status_line = StatusLine()


def write(data: str | bytes) -> None:
    """Results, to stdout."""
    with status_line.lock:
        if status_line.allowed and sys.stdout.isatty():
            status_line.retire()
        _send(data, sys.stdout)


def write_lines(lines: Iterable[str]) -> None:
    write("".join(f"{line.rstrip(' ')}\n" for line in lines))


def _print_message(label: str, style: str, text: str) -> None:
    # Only a line break before an indented line is the message's own; any other came with a name.
    body = "\n  ".join(map(escape, text.split("\n  ")))
    with status_line.lock:
        status_line.erase()
        _send_to_stderr(f"{paint(label, style, sys.stderr)} {body}\n")


def print_error(text: str) -> None:
    _print_message("error:", BAD, text)


def print_note(text: str) -> None:
    _print_message("note:", ACCENT, text)
