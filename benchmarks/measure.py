"""Timing whole processes. This imports no NumPy: a child's peak memory starts at its parent's."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
# Compiling the source on every run would be timed too.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
# The only servers are on loopback.
ENVIRONMENT["no_proxy"] = "127.0.0.1"


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def ours(words):
    return [str(Path(sys.executable).with_name("tensorcli")), *words.split()]


def peer(script):
    if script.startswith("$ "):
        return shlex.split(script[2:])
    return [sys.executable, "-c", f"import numpy as np; {script}"]


def prepare(*texts):
    """Make the files that the texts name, and read them into the page cache."""
    names = sorted(
        {
            name
            for text in texts
            for name in re.findall(r"[\w-]+\.(?:npy|h5|safetensors|pt|gguf|csv|nc)|many(?=/)", text)
        }
    )
    subprocess.run([sys.executable, HERE / "data.py", *names], check=True)
    for path in filter(Path.is_file, map(Path, names)):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def remove_outputs():
    for path in (*Path().glob("out.*"), *Path().glob("peer.*")):
        path.unlink()


def run(command, *, code=0, before=None):
    remove_outputs()
    if before:
        subprocess.run(before, check=True)
    with open("stdout.txt", "wb") as stdout:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, env=ENVIRONMENT)
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != code:
        sys.exit(f"{shlex.join(command)} exited {process.returncode}: {errors.decode()}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def best(costs):
    """The least time and the most memory."""
    costs = list(costs)
    return Cost(min(cost.seconds for cost in costs), max(cost.mebibytes for cost in costs))


def race(job, runs):
    """Our cost and the peer's, in alternating runs, and whether the answers agree."""
    prepare(job.ours, job.peer)
    our_costs, peer_costs = [], []
    for number in range(runs):
        if number < (job.peer_runs or runs):
            peer_costs.append(run(peer(job.peer)))
        our_costs.append(run(ours(job.ours), code=job.code))
    agreed = subprocess.run([sys.executable, HERE / "agree.py", json.dumps(job)], check=False).returncode == 0
    return best(our_costs), best(peer_costs), agreed
