"""Exits 0 if our answer to a job is the peer's: python agree.py JOB_AS_JSON

Our command has just run, so its output file is there. For many tensors, the last is compared.
"""

import contextlib
import io
import json
import subprocess
import sys

import h5py
import hdf5plugin  # noqa: F401 - registers zstd
import ml_dtypes  # noqa: F401 - lets safetensors read bfloat16
import numpy as np
from jobs import Job
from safetensors import safe_open


def temperatures(path):
    """NCO keeps a reduced axis, with length 1."""
    with h5py.File(path) as file:
        return file["temp"][...].squeeze()


def our_answer(words):
    if "out.npy" in words:
        return np.load("out.npy", mmap_mode="r")
    if "out.h5" in words:
        with h5py.File("out.h5") as file:
            return file[list(file)[-1]][...]
    if "out.safetensors" in words:
        with safe_open("out.safetensors", "np") as file:
            return file.get_tensor(max(file.keys())).astype(np.float32)
    if "out.nc" in words:
        return temperatures("out.nc")
    if words[0] == "print":
        return np.loadtxt("stdout.txt")
    command = [sys.executable, "-m", "tensorcli", *words, "--json"]
    answer = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    last = answer.get("tensors", [answer])[-1]
    if words[0] == "reduce":
        return last["values"]
    if words[0] != "inspect":
        return (
            [last[key] for key in ("max_abs", "rel_l2", "cosine")] if "--any-dtype" in words else answer["ok"]
        )
    if "--histogram" in words:
        return last["histogram"]["counts"]
    if "--stats" not in words:
        return [len(answer["tensors"]), *last["shape"]]
    stats = last["stats"]
    figures = [stats[key] for key in ("min", "max", "mean", "std", "nan")]
    return [*figures, stats["posinf"] + stats["neginf"], stats["count"] - stats["zeros"]]


def peer_answer(job):
    if job.peer.startswith("$ h5dump"):
        # Both print six digits.
        return np.char.mod("%g", np.load("m.npy")).astype(float)
    if job.peer.startswith("$ nc"):
        subprocess.run([*job.peer.split()[1:], "--overwrite"], check=True)
        return temperatures("peer.nc")
    if job.peer.startswith("$ cdo"):
        subprocess.run(job.peer.split()[1:], check=True)
        return temperatures("peer.nc")
    if job.peer.startswith("$ "):
        return subprocess.run(job.peer.split()[1:], check=False).returncode == 0
    names = {"np": np}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(job.peer, names)
    return names["result"]


def main(job):
    ours, theirs = np.asarray(our_answer(job.ours.split())), np.asarray(peer_answer(job))
    if ours.dtype.kind == "V":
        ours, theirs = ours.view(theirs.dtype).astype(np.float32), theirs.astype(np.float32)
    if ours.shape != theirs.shape:
        return False
    if not job.tolerance:
        return np.array_equal(ours, theirs)
    slack = job.tolerance * (1 if "--stats" in job.ours else np.abs(theirs).max())
    return np.allclose(ours, theirs, job.tolerance, slack)


if __name__ == "__main__":
    sys.exit(not main(Job(*json.loads(sys.argv[1]))))
