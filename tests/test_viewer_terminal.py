"""The viewer as a process on a real terminal, which it must leave as it found it."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager

import numpy as np
import pytest

from tests.conftest import ROOT, spawn

_CODES = re.compile(rb"\x1b\[[0-9;?<>$]*[a-zA-Z]")
# Only a test that fails waits for so long.
_PATIENCE = 120


class Terminal:
    def __init__(self, *words, **streams):
        self.ours, self.theirs = pty.openpty()
        self.settings, self.written = termios.tcgetattr(self.theirs), b""
        self.set_size(80, 24)
        streams = {"stdin": self.theirs, "stderr": self.theirs, **streams}
        environment = {**os.environ, "TERM": "xterm-256color", "PYTHONUTF8": "1"}
        self.process = spawn("view", *words, env=environment, start_new_session=True, **streams)

    def set_size(self, columns, lines):
        fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def answer(self, keys, expected):
        """Type, and wait until the text is drawn."""
        start = len(self.written)
        os.write(self.ours, keys.encode())
        while expected.encode() not in _CODES.sub(b"", self.written[start:]):
            assert select.select([self.ours], [], [], _PATIENCE)[0], self.written[start:]
            self.written += os.read(self.ours, 1 << 16)

    def end(self):
        """The exit code and stdout."""
        while (ready := select.select([self.ours], [], [], 0.05)[0]) or self.process.poll() is None:
            self.written += os.read(self.ours, 1 << 16) if ready else b""
        assert termios.tcgetattr(self.theirs) == self.settings
        for mode, restored in ((b"1049", b"l"), (b"1000", b"l"), (b"25", b"h")):
            assert re.findall(rb"\x1b\[\?%b([hl])" % mode, self.written)[-1:] in ([], [restored])
        return self.process.returncode, self.process.communicate()[0].decode()


@contextmanager
def terminal_with(*words, **streams):
    terminal = Terminal(*words, **streams)
    try:
        yield terminal
    finally:
        terminal.process.kill()
        os.close(terminal.ours)
        os.close(terminal.theirs)


def test_filter_open_step_jump_resize_and_quit():
    address = ROOT / "samples/activations.h5"
    with terminal_with(address) as terminal:
        terminal.answer("", "[0, 0, 0, 0] = ")
        terminal.answer("/2/o\r", "1 NaN; first at [1, 2, 3, 5]")
        terminal.answer("\r]]", "[0, 2, 0, 0] = ")
        terminal.answer("n", "[1, 2, 3, 5] = nan")
        terminal.set_size(160, 50)
        terminal.process.send_signal(signal.SIGWINCH)
        terminal.answer("", "[1, 2, :, :]")
        terminal.answer("q", "")
        assert terminal.end() == (0, f"{address}:layers/2/out[1, 2, 0:8, 0:8]\n")


def test_comparing_a_pipe_and_being_ended_by_a_signal():
    np.save("golden.npy", np.zeros(3))
    np.save("output.npy", np.array([0, 2.5, 0]))
    with open("output.npy", "rb") as piped, terminal_with("-", "golden.npy", stdin=piped) as terminal:
        terminal.answer("", "FAIL 1 of 3 values differs")
        terminal.answer("f", "[1]  actual 2.5  expected 0")
        terminal.process.terminate()
        assert terminal.end() == (128 + signal.SIGTERM, "")


@pytest.mark.parametrize(
    ("streams", "cause"), [({}, b"absent.npy"), ({"stdin": subprocess.DEVNULL}, b"view needs a terminal")]
)
def test_what_cannot_start_is_exit_2(streams, cause):
    np.save("x.npy", np.zeros(3))
    with terminal_with("x.npy" if streams else "absent.npy", **streams) as terminal:
        assert terminal.end() == (2, "") and cause in terminal.written
