"""Colour, messages and the progress bar, on streams that say that they are terminals."""

import io
import sys
import time

import pytest

from tensorcli.render import progress
from tensorcli.render.terminal import Terminal

ERASED = "\r\x1b[K"


class Screen(io.TextIOWrapper):
    def __init__(self, encoding="utf-8"):
        super().__init__(io.BytesIO(), encoding=encoding)

    def isatty(self):
        return True

    @property
    def text(self):
        return self.buffer.getvalue().decode()

    def wait_for(self, text):
        deadline = time.monotonic() + 10
        while text not in self.text:
            assert time.monotonic() < deadline, self.text
            time.sleep(0.005)


@pytest.fixture
def attach(monkeypatch):
    """Puts both streams on one screen. A test must call it, since pytest swaps them after the fixtures."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0.002)

    def attached(color="never", quiet=0, **keywords):
        screen = Screen(**keywords)
        monkeypatch.setattr(sys, "stdout", screen)
        monkeypatch.setattr(sys, "stderr", screen)
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
        return screen, Terminal(color)

    return attached


@pytest.mark.parametrize(
    ("mode", "no_color", "colored"),
    [("auto", "", True), ("auto", "1", False), ("always", "1", True), ("never", "", False)],
)
def test_colour(attach, monkeypatch, mode, no_color, colored):
    monkeypatch.setenv("NO_COLOR", no_color)
    screen, terminal = attach(mode)
    terminal.error("no")
    assert (screen.text != "error: no\n") == colored


def test_a_message_keeps_only_its_own_line_breaks(attach):
    screen, terminal = attach()
    terminal.note("a\nerror: b\udcff\n  ^")
    assert screen.text == "note: a\\nerror: b\\udcff\n  ^\n"


def test_a_terminal_without_unicode_gets_ascii(attach):
    screen, terminal = attach(encoding="ascii")
    terminal.write("└─ é")
    assert screen.text == "`- \\xe9"


def test_the_bar_gives_way_to_notes_and_results(attach):
    screen, terminal = attach()
    bar = progress.TerminalProgress(terminal)
    with bar.track("sorting", 4 << 20) as advance, bar.track("reading", 1):
        advance(1 << 20)
        screen.wait_for("1 MiB of 4 MiB")
        terminal.note("hello")
        assert f"{ERASED}note: hello\n" in screen.text
        screen.wait_for("hello\n\rsorting")
        terminal.write("result")
        time.sleep(0.02)
    bar.close()
    assert screen.text.endswith(f"{ERASED}result")


def test_short_passes_make_one_bar_that_is_erased(attach):
    screen, terminal = attach()
    bar = progress.TerminalProgress(terminal)
    for _ in range(100):
        with bar.track("reading", 1024) as advance:
            advance(1024)
    screen.wait_for("100 KiB of 100 KiB")
    bar.close()
    assert screen.text.endswith(ERASED) and screen.text.count(ERASED) == 1


@pytest.mark.parametrize(("quiet", "total"), [(60, 100), (0, 0)])
def test_no_bar_for_quick_or_unsized_work(attach, quiet, total):
    screen, terminal = attach(quiet=quiet)
    bar = progress.TerminalProgress(terminal)
    with bar.track("reading", total):
        time.sleep(0.03)
    bar.close()
    assert screen.text == ""
