"""Records a release. With that release installed, run: python tests/released/record.py tests/released/VERSION

The folder must hold two scripts of command lines, and no recording yet. `writes.txt` makes the stored files
from the inputs below, and from the samples that the scripts name. Each paragraph of `runs.txt` then runs in a
fresh copy of those files.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np


def paragraphs(path):
    lines = (line for line in path.read_text().splitlines() if not line.startswith("#"))
    return [part.splitlines() for part in "\n".join(lines).strip().split("\n\n")]


def run(line, folder):
    return subprocess.run(
        [sys.executable, "-m", "tensorcli", *shlex.split(line)], cwd=folder, capture_output=True
    )


def make_inputs(folder):
    random = np.random.default_rng(100)
    x = (random.integers(-400, 400, (3, 4)) / 64).astype("f4")
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", x + np.eye(3, 4, dtype="f4") / 1024)
    np.save(folder / "i.npy", random.integers(-100, 100, (2, 4, 6)).astype("i2"))
    np.save(folder / "odd.npy", np.array([1.5, np.nan, -np.inf, 0, -0.0, 1e300, np.inf]))
    np.save(folder / "c.npy", np.array([1 + 2j, -0.5j], "c8"))
    np.save(folder / "records.npy", np.array([(1, 2.5), (3, -1)], [("id", "i4"), ("value", "f8")]))
    for number in (1, 2, 10):
        with h5py.File(folder / f"part_{number}.h5", "w") as file:
            file["g/t"], file["station"], file["link"] = x * number, [7, 8], h5py.SoftLink("/g/t")
            file["g/t"].attrs["units"], file.attrs["source"] = "K", "model"
    with h5py.File(folder / "packed.h5", "w") as file:
        file["v"], file["words"] = np.array([10, -99, 30], "i2"), ["a", "βγ"]
        file["v"].attrs.update(_FillValue=np.int16(-99), scale_factor=0.5, add_offset=1.0)


def interface():
    from tensorcli.cli.catalog import COMMANDS, load_command

    def described(each):
        return {"flag": bool(each.is_flag), "repeats": bool(each.multiple), "variable": each.envvar}

    return {
        name: {
            key: described(each) for each in load_command(name).params for key in each.opts if key[0] == "-"
        }
        for name in COMMANDS
    }


def outcome(line, folder):
    """What a script may rely on: the exit code, and stdout unless it is text for people."""
    done = run(line.removeprefix("? "), folder)
    found = {"line": line.removeprefix("? "), "code": done.returncode}
    if "--json" in line:
        found["json"] = json.loads(done.stdout)
    elif not line.startswith("? "):
        found["stdout"] = done.stdout.decode("latin-1")
    return found


def record(release):
    files = release / "files"
    files.mkdir()
    make_inputs(files)
    scripts = "".join(path.read_text() for path in release.glob("*.txt"))
    for sample in (Path(__file__).parents[2] / "samples").rglob("*.*"):
        if sample.name in scripts:
            shutil.copy(sample, files)
    inputs = set(files.iterdir())
    for line in paragraphs(release / "writes.txt")[0]:
        done = run(line, files)
        assert done.returncode == 0, (line, done.stderr)
    stored = []
    for path in sorted(set(files.iterdir()) - inputs):
        if path.suffix not in (".bin", ".raw"):
            listing = outcome(f"inspect {path.name} --json", files)
            reads = [
                f"print {tensor['address']} --json {options}"
                for tensor in listing["json"]["tensors"]
                for options in ("--region full --hex", *[""] * (tensor["dtype"][0] != "V"))
            ]
            stored.append([listing, *(outcome(line.strip(), files) for line in reads)])
    runs = []
    for lines in paragraphs(release / "runs.txt"):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(files, folder, dirs_exist_ok=True)
            runs.append([outcome(line, folder) for line in lines])
    (release / "interface.json").write_text(json.dumps(interface()).replace('}}, "', '}},\n"') + "\n")
    for name, scripts in (("stored", stored), ("runs", runs)):
        text = ",\n".join("[" + ",\n ".join(map(json.dumps, script)) + "]" for script in scripts)
        (release / f"{name}.json").write_text(f"[\n{text}\n]\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
