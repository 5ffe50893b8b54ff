"""Times tensorcli beside the scripts that it replaces, and prints Markdown tables.

It needs tensorcli with its `test` extra, torch, hidefix, and h5diff, h5dump, ncra and ncrcat on the PATH.
The exit code is 1 if an answer disagrees or a figure misses its bound.
"""

import argparse
import os
import sys
import tempfile
from functools import cache

import expression_jobs
import jobs
import model_jobs
from measure import HERE, best, ours, peer, prepare, race, remove_outputs, run


def heading(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def row(holds, *cells, agreed=True):
    verdict = "WRONG ANSWER" if not agreed else "yes" if holds else "no"
    print(f"| {' | '.join(cells)} | {verdict} |", flush=True)
    return holds and agreed


def table(wanted, runs, table_jobs=jobs.TABLE):
    heading("Job", "Peer", "Ours, s", "Peer, s", "Ratio", "Floor", "Ours, MiB", "Peer, MiB", "Holds")
    for job in (job for job in table_jobs if wanted(job.ours)):
        our, their, agreed = race(job, runs or 5)
        ratio = their.seconds / our.seconds
        figures = (f"{our.seconds:.2f}", f"{their.seconds:.2f}", f"{ratio:.2f}", f"{job.floor:g}")
        memory = (f"{our.mebibytes:.0f}", f"{their.mebibytes:.0f}")
        yield row(ratio >= job.floor, f"`{job.ours}`", job.peer_name, *figures, *memory, agreed=agreed)


def models(wanted, runs):
    return table(wanted, runs, model_jobs.TABLE)


def expressions(wanted, runs):
    return table(wanted, runs, expression_jobs.TABLE)


def limits(wanted, runs):
    heading("Job", "Ours, s", "Only reading, s", "Times", "At most", "MiB", "Holds")
    for words, paths, most, code in (job for job in jobs.LIMITS if wanted(job[0])):
        prepare(words)
        limit = [sys.executable, str(HERE / "only_read.py"), *paths.split()] if paths else peer("pass")
        costs = [(run(ours(words), code=code), run(limit)) for _ in range(runs or 9)]
        our, their = map(best, zip(*costs, strict=True))
        times = our.seconds / their.seconds
        figures = (f"{our.seconds:.2f}", f"{their.seconds:.2f}", f"{times:.2f}", f"{most:g}")
        yield row(times <= most, f"`{words}`", *figures, f"{our.mebibytes:.0f}")


def hints(wanted, runs):
    heading("ACTUAL is made by", "No hints, s", "Hints, s", "Times", "At most 1.5")
    for words in filter(wanted, model_jobs.HINTED):
        prepare(words, "a.npy")
        bare, hinted = (
            best(
                run(ours(f"diff out.npy a.npy {option}"), code=1, before=ours(words))
                for _ in range(runs or 2)
            ).seconds
            for option in ("--no-hints", "")
        )
        yield row(hinted <= 1.5 * bare, f"`{words}`", f"{bare:.2f}", f"{hinted:.2f}", f"{hinted / bare:.2f}")


@cache
def start_up(with_h5py):
    """What ours and a script take for next to nothing."""
    words, script = ("reduce m.h5[0,0]", "import h5py") if with_h5py else ("reduce m.npy[0,0]", "pass")
    prepare(words)
    return [best(run(command) for _ in range(9)).seconds for command in (ours(words), peer(script))]


def cliffs(wanted, runs):
    heading("Job, less start-up", "Ours, s", "Peer, s", "Ratio", "Ours, MiB", "Holds")
    for kind, group in (jobs.CLIFFS | model_jobs.CLIFFS).items():
        for job in (job for job in group if wanted(job.ours) or wanted(kind)):
            our, their, agreed = race(job, runs or 3)
            pairs = zip((our, their), start_up(job.peer_name == "h5py"), strict=True)
            our_time, their_time = (max(0.005, cost.seconds - idle) for cost, idle in pairs)
            figures = (
                f"{our_time:.2f}",
                f"{their_time:.2f}",
                f"{their_time / our_time:.2f}",
                f"{our.mebibytes:.0f}",
            )
            yield row(their_time >= job.floor * our_time, f"`{job.ours}`", *figures, agreed=agreed)


def growth(wanted, runs, table_jobs=jobs.GROWTH, paths=("a.npy", "ten.npy")):
    heading("Job", "Once, s", "Ten times, s", "Times", "At most", "Once, MiB", "Ten times, MiB", "Holds")
    for words, most, memory in (job for job in table_jobs if wanted(job[0])):
        costs = []
        for path in paths:
            remove_outputs()
            prepare(path)
            costs.append(best(run(ours(words.replace("X", path))) for _ in range(runs or 2)))
        small, large = costs
        times = large.seconds / small.seconds
        figures = (f"{small.seconds:.2f}", f"{large.seconds:.2f}", f"{times:.1f}", f"{most:g}")
        peaks = [cost.mebibytes for cost in costs]
        yield row(
            times <= most and max(peaks) < memory, f"`{words}`", *figures, *(f"{peak:.0f}" for peak in peaks)
        )


def tensors(wanted, runs):
    return growth(wanted, runs, jobs.GROWTH_IN_TENSORS, ("few.safetensors", "many.safetensors"))


def memory(wanted, runs):
    heading("Job", "Time, s", "MiB", "Under 250")
    for words, before, code in (job for job in jobs.MEMORY if wanted(job[0])):
        prepare(words, before or "")
        cost = best(run(ours(words), code=code, before=before and ours(before)) for _ in range(runs or 2))
        yield row(cost.mebibytes < 250, f"`{words}`", f"{cost.seconds:.2f}", f"{cost.mebibytes:.0f}")


def dask(wanted, runs):
    heading("Job", "CPU engine, s", "Local Dask cluster, s")
    for words in filter(wanted, jobs.ON_DASK):
        prepare(words)
        costs = [
            best(run(ours(f"{words} --engine {engine}")) for _ in range(runs or 3))
            for engine in ("cpu", "dask")
        ]
        print(f"| `{words}` | {costs[0].seconds:.2f} | {costs[1].seconds:.2f} |", flush=True)
    return ()


PARTS = {
    part.__name__: part
    for part in (limits, table, models, expressions, cliffs, hints, memory, dask, tensors, growth)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--data", help="a folder that keeps the files between runs; they take up to 50 GiB")
    parser.add_argument("--only", action="append", help="run the jobs whose command has this text")
    parser.add_argument("--runs", type=int, help="how often to run each")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    def wanted(text):
        return any(part in text for part in options.only or [""])

    with tempfile.TemporaryDirectory() as temporary:
        os.makedirs(folder := options.data or temporary, exist_ok=True)
        os.chdir(folder)
        held = [holds for part in options.parts or PARTS for holds in PARTS[part](wanted, options.runs)]
        remove_outputs()
    return not all(held)


if __name__ == "__main__":
    sys.exit(main())
