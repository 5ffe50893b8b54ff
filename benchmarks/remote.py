"""What remote inputs cost in bytes, round trips, time and memory. It prints a Markdown table.

A server on loopback adds 50 ms to each request. To count round trips it holds its replies until the client
falls silent, so that count does not depend on how busy the machine is. It needs the `test` extra, curl and
3 GiB of room. The exit code is 1 if a figure misses its bound.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import HERE, best, run

sys.path.insert(0, str(HERE.parent))
from tests import servers

MIB = 1 << 20
DELAY_SECONDS, QUIET_SECONDS = 0.05, 0.4
# Each file, and the most round trips that listing it may take.
LISTINGS = {"m.safetensors": 4, "m.pt": 4, "m.npz": 4, "m.onnx": None}
# The address of three rows of 4 KiB, and the most bytes in the chunks that they lie in.
ROWS = {
    **dict.fromkeys((f"{name}:t150[100:103]" for name in (*LISTINGS, "m.gguf", "big.h5")), 0),
    "chunked.h5:t[5000:5003]": MIB,
    "chunked.zarr[5000:5003]": MIB,
}
SWEEPS = ("big.npy", "big.safetensors", "big.h5")


def ours(*words):
    return [sys.executable, "-m", "tensorcli", *words]


def make(*names):
    subprocess.run([sys.executable, HERE / "remote_data.py", *names], check=True)


def counted(server, *words, quiet=0):
    """The bytes and the round trips of one command."""
    server.forget()
    server.quiet, server.delay = quiet, 0
    run(ours(*words))
    return server.bytes_sent, server.round_trips


def row(holds, *cells):
    print(f"| {' | '.join(cells)} | {'yes' if holds else 'no'} |", flush=True)
    return holds


def listings(server, runs):
    make(*LISTINGS, "shards", "big.h5")
    for name, most in LISTINGS.items():
        size, trips = counted(server, "inspect", f"{server.url}/{name}", quiet=QUIET_SECONDS if most else 0)
        count = f"{trips} round trip" + "s" * (trips != 1) if most else f"{len(server.requests)} requests"
        holds = size <= 2 * MIB and trips <= (most or 0)
        bound = "2 MiB" + f", {most} round trips" * bool(most)
        yield row(holds, f"List `{name}`, 200 tensors", f"{size / MIB:.2f} MiB, {count}", bound)
    _, trips = counted(server, "inspect", f"{server.url}/shards/", quiet=QUIET_SECONDS)
    yield row(trips <= 6, "List a checkpoint of 20 shards", f"{trips} round trips", "6 round trips")
    share = counted(server, "inspect", f"{server.url}/big.h5")[0] / os.path.getsize("big.h5")
    measured = f"{share:.3%} of it, {len(server.requests)} requests"
    yield row(share <= 0.02, "List `big.h5`, 200 datasets and 1 GiB", measured, "2%")


def rows(server, runs):
    for address, chunk_bytes in ROWS.items():
        make(name := address.split("[")[0].split(":")[0])
        listing, _ = counted(server, "inspect", f"{server.url}/{name}")
        size, _ = counted(server, "print", f"{server.url}/{address}", "--json")
        bound = "2 MiB beyond the listing" + " and a chunk of 1 MiB" * bool(chunk_bytes)
        yield row(
            size <= listing + chunk_bytes + 2 * MIB, f"`print {address}`", f"{size / MIB:.2f} MiB", bound
        )


def statistics(address):
    cost = run(ours("inspect", address, "--stats", "--json"))
    return cost, [each["stats"] for each in json.loads(Path("stdout.txt").read_text())["tensors"]]


def sweeps(server, runs):
    server.quiet, server.delay = 0, DELAY_SECONDS
    for name in SWEEPS:
        make(name)
        saving, local, remote, fetched, agreed = [], [], [], 0, True
        for _ in range(runs):
            saving.append(
                run(["curl", "--silent", "--fail", "--output", "peer.download", f"{server.url}/{name}"])
            )
            cost, expected = statistics(name)
            local.append(cost)
            server.forget()
            cost, found = statistics(f"{server.url}/{name}")
            remote.append(cost)
            fetched, agreed = max(fetched, server.bytes_sent), agreed and found == expected
        our, theirs = best(remote), best(saving).seconds + best(local).seconds
        times = fetched / os.path.getsize(name)
        yield row(
            agreed and our.seconds <= 1.25 * theirs and times <= 1 and our.mebibytes <= 200,
            f"`inspect {name} --stats`, 1 GiB" + " (WRONG ANSWER)" * (not agreed),
            f"{our.seconds:.2f} s against {theirs:.2f} s, {times:.4f} of its bytes, {our.mebibytes:.0f} MiB",
            "1.25 times `curl` and the local job, each byte once, 200 MiB",
        )
        os.remove(name)


def main():
    parts = {part.__name__: part for part in (listings, rows, sweeps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--runs", type=int, default=3, help="of each timed job; the quickest counts")
    options = parser.parse_args()
    os.chdir(folder := tempfile.mkdtemp(prefix="tensorcli-benchmark-"))
    try:
        with servers.files(folder) as server:
            print("| Job | Measured | At most | Holds |\n|---|---|---|---|")
            results = [holds for name in options.only or parts for holds in parts[name](server, options.runs)]
    finally:
        shutil.rmtree(folder)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
