"""Statistics of quantized checkpoints, against a torch script that dequantizes. It prints a Markdown table.

It needs the `test` extra, torch and 300 MiB of room. The exit code is 1 if a figure misses its bound.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import HERE, best, run

LEAST_RATIO, MOST_MEBIBYTES = 2, 100

# The layers are copies of one, which is packed as in the tests.
MAKE = """
import json, sys
from tests.quantized_files import sample, write_config
from tests.models import saved
weight = sample(sys.argv[1], (4096, 4096), **json.loads(sys.argv[3]))
write_config("q", weight.config)
layers = range(int(sys.argv[2]))
saved("q/model.safetensors", {f"{n}.{name}": part for n in layers for name, part in weight.parts.items()})
"""

# One layer at a time, so that the peer needs no more memory than it must.
PEER = """
import json, sys, torch
from safetensors import safe_open
file, n = safe_open("q/model.safetensors", "pt"), 4096
shifts = torch.arange(0, 32, 4, dtype=torch.int32)
float4 = torch.tensor([0, .5, 1, 1.5, 2, 3, 4, 6, -0., -.5, -1, -1.5, -2, -3, -4, -6])
def nibbles(words): return (words[..., None] >> shifts & 15).flatten(-2)
def halves(table, first, second): return table[torch.stack([first, second], -1).int()]
for layer in range(int(sys.argv[1])):
    def part(name): return file.get_tensor(f"{{layer}}.{{name}}")
    {}
    low, high = x.aminmax()
    figures = [low, high, x.mean(), x.std(correction=0), x.isnan().sum(), x.isinf().sum(), x.count_nonzero()]
print(json.dumps([float(each) for each in figures[:4]]))
"""
GPTQ = (
    "codes = (part('qweight')[:, None] >> shifts[:, None] & 15).flatten(0, 1); groups = part('g_idx'); "
    "x = (codes - (nibbles(part('qzeros')) + 1 & 15)[groups]) * part('scales').float()[groups]"
)
# Each scheme's sample, its settings, and how torch dequantizes it.
JOBS = {
    "FP8, blocks of 128 × 128": (
        "fp8 block",
        {"block": [128, 128]},
        "x = part('weight').float().view(32, 128, 32, 128) * part('weight_scale_inv')[:, None, :, None]",
    ),
    "MXFP4": (
        "mxfp4",
        {},
        "b = part('weight_packed'); x = halves(float4, b & 15, b >> 4).view(n, -1, 32) "
        "* (part('weight_scale').float() - 127).exp2()[..., None]",
    ),
    "NVFP4": (
        "nvfp4 times",
        {},
        "b = part('weight'); x = halves(float4, b & 15, b >> 4).view(n, -1, 16) "
        "* (part('weight_scale').float() * part('weight_scale_2'))[..., None]",
    ),
    "GPTQ": ("gptq", {}, GPTQ),
    "GPTQ, reordered": ("gptq", {"shuffles": True}, GPTQ),
    "AWQ": (
        "awq",
        {},
        "shifts = 4 * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7], dtype=torch.int32); "
        "x = (nibbles(part('qweight')).view(32, 128, n) - nibbles(part('qzeros'))[:, None]) "
        "* part('scales').float()[:, None]",
    ),
    "compressed-tensors, 4 bits": (
        "compressed",
        {},
        "x = (nibbles(part('weight_packed')).view(n, 32, 128) "
        "- nibbles(part('weight_zero_point').T).T[..., None]) * part('weight_scale').float()[..., None]",
    ),
    "bitsandbytes NF4": (
        "nf4",
        {},
        "b = part('weight'); x = halves(part('weight.quant_map'), b >> 4, b & 15).view(-1, 64) "
        "* part('weight.absmax')[:, None]",
    ),
}


def race(job, layers, runs):
    """Our cost and the peer's, in alternating runs, and whether the answers agree."""
    scheme, settings, dequantize = job
    shutil.rmtree("q", ignore_errors=True)
    making = [sys.executable, "-c", MAKE, scheme, str(layers), json.dumps(settings)]
    subprocess.run(making, check=True, env=os.environ | {"PYTHONPATH": str(HERE.parent)})
    ours, theirs = [], []
    for _ in range(runs):
        theirs.append(run([sys.executable, "-c", PEER.format(dequantize), str(layers)]))
        expected = json.loads(Path("stdout.txt").read_text())
        ours.append(run([sys.executable, "-m", "tensorcli", "inspect", "q", "--stats", "--json"]))
    stats = json.loads(Path("stdout.txt").read_text())["tensors"][-1]["stats"]
    pairs = zip((stats[key] for key in ("min", "max", "mean", "std")), expected, strict=True)
    return best(ours), best(theirs), all(math.isclose(*pair, abs_tol=1e-4 * stats["std"]) for pair in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=JOBS, action="append")
    parser.add_argument("--layers", type=int, default=16, help="of 4096 × 4096 values each")
    parser.add_argument("--runs", type=int, default=3, help="of each job; the quickest counts")
    options, all_hold = parser.parse_args(), True
    os.chdir(folder := tempfile.mkdtemp(prefix="tensorcli-benchmark-"))
    print("| Scheme | Ours, s | torch, s | Ratio | Ours, MiB | torch, MiB | Holds |\n" + "|---" * 7 + "|")
    try:
        for name in options.only or JOBS:
            ours, theirs, agreed = race(JOBS[name], options.layers, options.runs)
            ratio = theirs.seconds / ours.seconds
            holds = agreed and ratio >= LEAST_RATIO and ours.mebibytes <= MOST_MEBIBYTES
            verdict = "yes" if holds else "no" if agreed else "WRONG ANSWER"
            times = f"{ours.seconds:.2f} | {theirs.seconds:.2f} | {ratio:.1f}"
            print(
                f"| {name} | {times} | {ours.mebibytes:.0f} | {theirs.mebibytes:.0f} | {verdict} |",
                flush=True,
            )
            all_hold = all_hold and holds
    finally:
        shutil.rmtree(folder)
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
