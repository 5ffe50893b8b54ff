"""How soon `tensorcli view` shows a file and answers a key, and its peak memory, on a real terminal.

Run it as: python benchmarks/viewer.py [--size GIB] [--folder DIR]. It exits 1 if a figure misses its limit.
This process imports no NumPy: a child's peak memory starts at its parent's.
"""

import argparse
import fcntl
import os
import pty
import re
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time

from measure import ENVIRONMENT

FIRST_SCREEN, KEY, MEBIBYTES = 1.5, 0.1, 200
COLUMNS, LINES = 160, 50
# The quickest start counts.
STARTS = 3
_CODES = re.compile(rb"\x1b\[[0-9;?<>$]*[a-zA-Z]")
_DOWN, _RIGHT, _PAGE_DOWN = "\x1b[B", "\x1b[C", "\x1b[6~"
# A slice is 64 MiB, and one NaN lies at the very end.
_MAKE = """
import sys, h5py, numpy as np, safetensors.numpy
slices, random = round(16 * float(sys.argv[1])), np.random.default_rng(0)
block = random.standard_normal((4096, 4096), np.float32)
with open("large.npy", "wb") as file:
    header = {"descr": "<f4", "fortran_order": False, "shape": (slices, 4096, 4096)}
    np.lib.format.write_array_header_1_0(file, header)
    for number in range(slices):
        block[-1, -1] = np.nan if number == slices - 1 else 0
        block.tofile(file)
tensors = {f"t{number}": random.standard_normal((64, 64), np.float32) for number in range(10_000)}
safetensors.numpy.save_file(tensors, "many.safetensors")
with h5py.File("many.h5", "w") as file:
    file.update(tensors)
"""


def large_steps():
    """Keys, and the text that shows that each was answered. The figures are being worked out meanwhile."""
    yield from ((_DOWN, f"[0, {row}, 0] = ") for row in range(1, 16))
    yield from ((_RIGHT, f"[0, 15, {column}] = ") for column in range(1, 21))
    yield from (("]", f"[{number}, 15, 20] = ") for number in range(1, 4))
    yield from (("[", f"[{number}, 15, 20] = ") for number in (2, 1, 0))
    yield from [(_PAGE_DOWN, ", 20] = ")] * 10


def many_steps():
    yield from ((_DOWN, f"t{number}  (64, 64)") for number in range(1, 61))
    yield "/", "filter: "
    yield from (("9", f"match '{'9' * count}'") for count in range(1, 5))
    yield "\r", "q quit"


class Viewer:
    def __init__(self, name):
        self.ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
        environment = {**ENVIRONMENT, "TERM": "xterm-256color", "COLORTERM": "truecolor", "PYTHONUTF8": "1"}
        command = [sys.executable, "-m", "tensorcli", "view", name]
        self.started = time.perf_counter()
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        self.written = b""

    def wait_for(self, text):
        while text.encode() not in _CODES.sub(b"", self.written):
            if not select.select([self.ours], [], [], 300)[0]:
                self.process.kill()
                sys.exit(f"the viewer never showed '{text}'")
            self.written = self.written[-1 << 16 :] + os.read(self.ours, 1 << 16)
        return time.perf_counter() - self.started

    def drain(self):
        while select.select([self.ours], [], [], 0.03)[0]:
            os.read(self.ours, 1 << 16)

    def answer(self, key, text):
        self.drain()
        self.written, self.started = b"", time.perf_counter()
        os.write(self.ours, key.encode())
        return self.wait_for(text)

    def quit(self):
        """Its peak memory, in MiB."""
        os.write(self.ours, b"q")
        while not (ended := os.wait4(self.process.pid, os.WNOHANG))[0]:
            self.drain()
        return ended[2].ru_maxrss / 1024


def measure(name, steps, slow_steps):
    viewer, starts = None, []
    for _ in range(STARTS):
        if viewer:
            viewer.quit()
        viewer = Viewer(name)
        starts.append((viewer.wait_for("q quit"), viewer.wait_for("0] = ")))
    screen, values = map(min, zip(*starts, strict=True))
    keys = [viewer.answer(key, text) for key, text in steps]
    slow = "; ".join(f"{what} {viewer.answer(key, text):.2f} s" for what, key, text in slow_steps)
    memory = viewer.quit()
    times = f"{screen:.2f} s | {values:.2f} s | {statistics.median(keys):.3f} s | {max(keys):.3f} s"
    print(f"| {name} | {times} | {memory:.0f} MiB | {slow} |", flush=True)
    return values <= FIRST_SCREEN and max(keys) <= KEY and memory <= MEBIBYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=10, help="of the large file, in GiB; 10 by default")
    parser.add_argument("--folder", help="where to make the files; the temporary folder by default")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        os.chdir(folder)
        subprocess.run([sys.executable, "-c", _MAKE, str(options.size)], check=True)
        os.sync()
        print("| File | Screen | With values | Median key | Slowest key | Memory | In the background |")
        print("|---|---|---|---|---|---|---|")
        slow = [("heat map of a slice", "m", "▲"), ("last value's NaN", "n", "4095, 4095] = nan")]
        met = [measure("large.npy", large_steps(), slow)]
        met += [measure(name, many_steps(), []) for name in ("many.safetensors", "many.h5")]
    limits = f"{FIRST_SCREEN} s for a screen with values, {KEY} s for a key and {MEBIBYTES} MiB"
    print(f"{'All' if all(met) else 'NOT all'} are within {limits}.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
