"""Measure the GPU engine against a plain CuPy script, and against what the file cache and PCIe can carry.

    python benchmarks/gpu.py [--size 8G] [--folder DIR]

The folder needs twice the size free, and the host three times the size in memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PIECE_BYTES = 32 << 20
SPEEDUP_TARGET = 1.5
STREAMING_TARGET = 0.7

PLAIN_SORT = """
import sys, numpy, cupy
x = cupy.asarray(numpy.load(sys.argv[1]))
x.sort()
numpy.save(sys.argv[2], x.get())
"""
PLAIN_STATS = """
import sys, numpy, cupy
x = cupy.asarray(numpy.load(sys.argv[1]))
print(x.min(), x.max(), x.mean(dtype="f8"), x.std(dtype="f8"), cupy.count_nonzero(x), cupy.isfinite(x).all())
"""


def parse_size(text):
    return int(float(text[:-1]) * 2 ** {"M": 20, "G": 30}[text[-1].upper()])


def best_time(action, repeats, prepare=lambda: None):
    """The first run is not counted: it compiles kernels and fills the page cache."""
    times = []
    for _ in range(repeats + 1):
        prepare()
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def python(*words):
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    subprocess.run(
        [sys.executable, *map(str, words)],
        check=True,
        stdout=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": paths},
    )


def tensorcli(*words):
    python("-m", "tensorcli", *words)


def read_file(path):
    threads = min(16, len(os.sched_getaffinity(0)))

    def read_share(number):
        buffer = np.empty(PIECE_BYTES, np.uint8)
        with open(path, "rb", buffering=0) as file:
            for offset in range(number * PIECE_BYTES, path.stat().st_size, threads * PIECE_BYTES):
                os.preadv(file.fileno(), [buffer], offset)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_share, range(threads)))


def pinned_rate(cupy, cupyx, repeats):
    staged, target, count = cupyx.empty_pinned(PIECE_BYTES, np.uint8), cupy.empty(PIECE_BYTES, np.uint8), 32

    def send():
        with cupy.cuda.Stream() as stream:
            for _ in range(count):
                target.set(staged)
        stream.synchronize()

    return count * PIECE_BYTES / best_time(send, repeats)


def verdict(figure, target):
    return f"target {target:g}: {'met' if figure >= target else 'MISSED'}"


def measure(folder, size, repeats):
    import cupy
    import cupyx

    device = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{device}, CuPy {cupy.__version__}, {size / 2**30:g} GiB of float32, best of {repeats}")
    data, small, output = folder / "x.npy", folder / "small.npy", folder / "sorted.npy"
    tensorcli("create", data, "--shape", size // 4, "--fill", "gaussian", "--seed", 0)
    tensorcli("create", small, "--shape", 1024, "--fill", "gaussian", "--seed", 0)

    def timed(run, *words):
        return best_time(lambda: run(*words), repeats, lambda: output.unlink(missing_ok=True))

    jobs = {
        "sort --flat": (("sort", data, "--flat", "-o", output), PLAIN_SORT),
        "inspect --stats": (("inspect", data, "--stats"), PLAIN_STATS),
    }
    for name, (words, script) in jobs.items():
        gpu, cpu = (timed(tensorcli, *words, "--engine", engine) for engine in ("gpu", "cpu"))
        plain = timed(python, "-c", script, data, output)
        print(f"{name}: GPU engine {gpu:.2f} s, CPU engine {cpu:.2f} s, plain CuPy {plain:.2f} s")
        print(f"  {plain / gpu:.2f} times as fast as plain CuPy; {verdict(plain / gpu, SPEEDUP_TARGET)}")

    reading, sending = size / best_time(lambda: read_file(data), repeats), pinned_rate(cupy, cupyx, repeats)
    print(f"file read {reading / 2**30:.1f} GiB/s, pinned host to device {sending / 2**30:.1f} GiB/s")
    whole, start_up = (timed(tensorcli, "reduce", path, "--engine", "gpu") for path in (data, small))
    for name, seconds in (("whole process", whole), (f"less {start_up:.2f} s of start-up", whole - start_up)):
        share = size / seconds / min(reading, sending)
        print(f"streaming (reduce), {name}: {size / seconds / 2**30:.1f} GiB/s")
        print(f"  {share:.2f} of the slower rate; {verdict(share, STREAMING_TARGET)}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size", type=parse_size, default="8G", help="of the input, such as 512M or 8G")
    parser.add_argument("--folder", help="where the input and output go")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        try:
            tensorcli("create", Path(folder, "probe.npy"), "--shape", 1, "--engine", "gpu")
            measure(Path(folder), options.size, options.repeats)
        except subprocess.CalledProcessError as error:
            sys.exit(error.returncode)


if __name__ == "__main__":
    main()
