"""Times what `diff` does for ports, pairing by value and the figures for rows, and prints Markdown tables.

    python benchmarks/ports.py [FOLDER]

The folder keeps the files between runs. The exit code is 1 if a figure misses its bound.
"""

import multiprocessing
import os
import sys
import tempfile

from measure import best, ours, run

RUNS = 3
TOLERANCE = "--any-dtype --max-rel-l2 0.01"
# The count and the shape of each set's tensors.
PAIRED = {"few": (1000, (64, 64)), "many": (10_000, (64, 64)), "rows": (64, (1024, 2048))}
OTHERS = {"lines": (64, (1024 * 2048,)), "once": (1, (200_000, 64)), "ten": (1, (2_000_000, 64))}


def make_files():
    import ml_dtypes
    import numpy as np
    from safetensors.numpy import save_file

    for stem, (count, shape) in (PAIRED | OTHERS).items():
        if os.path.exists(f"{stem}-half.safetensors"):
            continue
        random = np.random.default_rng(0)
        values = random.standard_normal((count, *shape), np.float32)
        save_file({f"layers.{at}.weight": x for at, x in enumerate(values)}, f"{stem}.safetensors")
        for suffix, side in (("", values), ("-half", values.astype(ml_dtypes.bfloat16))):
            if stem in PAIRED:
                renamed = {f"w{to}": x for to, x in zip(random.permutation(count), side, strict=True)}
                save_file(renamed, f"{stem}{suffix}-renamed.safetensors")
            name = f"{stem}{suffix or '-copy'}.safetensors"
            if suffix or stem in PAIRED:
                save_file({f"layers.{at}.weight": x for at, x in enumerate(side)}, name)


def timed(*jobs):
    """Each is ACTUAL, EXPECTED and options. They run in turn."""
    commands = [
        ours(f"diff {actual}.safetensors {expected}.safetensors {words}") for actual, expected, words in jobs
    ]
    return [
        best(costs) for costs in zip(*([run(each) for each in commands] for _ in range(RUNS)), strict=True)
    ]


def row(holds, *cells):
    print(f"| {' | '.join(cells)} | {'yes' if holds else 'no'} |", flush=True)
    return holds


def pairing():
    print("| Tensors | ACTUAL | By name, s | By value, s | Times | At most 2 |\n|---|---|---|---|---|---|")
    for stem, (count, shape) in PAIRED.items():
        for kind, suffix, words in (("A copy", "", ""), ("bfloat16", "-half", TOLERANCE)):
            named, valued = timed(
                (stem + (suffix or "-copy"), stem, words),
                (f"{stem}{suffix}-renamed", stem, f"{words} --match values"),
            )
            times = valued.seconds / named.seconds
            figures = f"{named.seconds:.2f}", f"{valued.seconds:.2f}", f"{times:.2f}"
            yield row(times <= 2, f"{count:,} of {shape[0]} x {shape[1]}", kind, *figures)


def rows():
    print("\n| First | Second | First, s | Second, s | Times | First, MiB | Second, MiB | Holds |")
    print("|---|---|---|---|---|---|---|---|")
    for stems, most in ((("lines", "rows"), 4 / 3), (("once", "ten"), 12)):
        first, second = timed(*((f"{stem}-half", stem, TOLERANCE) for stem in stems))
        times = second.seconds / first.seconds
        figures = f"{first.seconds:.2f}", f"{second.seconds:.2f}", f"{times:.2f}"
        peaks = f"{first.mebibytes:.0f}", f"{second.mebibytes:.0f}"
        yield row(times <= most and second.mebibytes < 1.25 * first.mebibytes, *stems, *figures, *peaks)


def main():
    with tempfile.TemporaryDirectory() as temporary:
        os.makedirs(folder := sys.argv[1] if sys.argv[1:] else temporary, exist_ok=True)
        os.chdir(folder)
        # A child's peak memory starts from its parent's, so this process must stay small.
        maker = multiprocessing.Process(target=make_files)
        maker.start()
        maker.join()
        return not all([*pairing(), *rows()])


if __name__ == "__main__":
    sys.exit(main())
