"""Standard streams that are closed or full, and more inputs than may be open."""

import io
import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.conftest import COMMAND, spawn
from tests.destinations import NEW, OLD, load, save
from tests.forked import closed_pipe, forked, limit, redirect

pytestmark = pytest.mark.slow

# With the exit code of each.
TALKERS = {
    "--help": 0,
    "copy --help": 0,
    "inspect a.npy": 0,
    "inspect a.npy --stats --json": 0,
    "print a.npy": 0,
    "print a.npy --format csv": 0,
    "print a.npy --json": 0,
    "print a.npy --heatmap": 0,
    "copy a.npy -": 0,
    "copy a.npy[0,0] -": 0,
    "copy a.npy c.npy --json": 0,
    "reduce a.npy": 0,
    "sort a.npy -o -": 0,
    "diff a.npy a.npy": 0,
    "diff a.npy b.npy": 1,
    "diff a.npy b.npy --json --junit report.xml": 1,
    "check a.npy": 0,
    "check a.npy --max 0": 1,
    "check a.npy --max 0 --json": 1,
}
needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")


@pytest.fixture(autouse=True)
def tensors(empty_folder):
    np.save("a.npy", OLD)
    np.save("b.npy", NEW)


@pytest.mark.parametrize(("line", "code"), TALKERS.items())
def test_a_closed_pipe_is_quiet_and_changes_no_answer(line, code):
    assert not forked(*line.split(), given=[closed_pipe(1)], code=code).err


@pytest.mark.parametrize(
    "line",
    [
        "print absent.npy --json",
        "inspect a.npy absent.npy",
        "check a.npy absent.npy",
        "diff a.npy absent.npy",
    ],
)
@pytest.mark.parametrize("descriptor", [1, 2])
def test_a_closed_pipe_hides_no_failure(line, descriptor):
    forked(*line.split(), given=[closed_pipe(descriptor)], code=2)


@needs_dev_full
@pytest.mark.parametrize("line", TALKERS)
def test_a_full_stdout_is_an_error(line):
    assert "stdout: No space left" in forked(*line.split(), given=[redirect(1, "/dev/full")], code=2).err


@needs_dev_full
def test_a_full_stderr_changes_nothing():
    assert forked("reduce", "a.npy", "--exclude", "what earns a note", given=[redirect(2, "/dev/full")]).out


def shell(line):
    return subprocess.run(["sh", "-c", line, "sh", *COMMAND], capture_output=True, text=True)


def test_a_reader_that_leaves_early():
    result = shell('{ "$@" print a.npy --format csv; echo "exit $?" >&2; } | head -1')
    assert (result.stderr, result.stdout.count(",")) == ("exit 0\n", 255)


def test_a_write_that_is_cut_short_is_an_error_when_python_does_not_buffer():
    result = shell('ulimit -f 8; PYTHONUNBUFFERED=1 "$@" copy a.npy - > c.npy')
    assert result.returncode == 2 and "stdout" in result.stderr


def test_streams_that_the_parent_closed():
    assert shell('"$@" copy a.npy c.npy <&- >&- 2>&-').returncode == 0
    assert load("c.npy") == load("a.npy")
    for line, name in [('"$@" print a.npy >&-', "stdout"), ('"$@" print - <&-', "stdin")]:
        result = shell(line)
        assert result.returncode == 2 and name in result.stderr and "internal" not in result.stderr


def test_a_pipe_that_the_parent_made_non_blocking():
    np.save("a.npy", tensor := np.arange(1 << 20))
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with spawn("copy", "a.npy", "-", stdout=writer) as command, open(reader, "rb") as pipe:
        os.close(writer)
        assert np.array_equal(np.load(io.BytesIO(pipe.read())), tensor)
    assert command.returncode == 0


def test_a_pipeline_from_a_file_back_into_it():
    save("a.h5", {"t": OLD})
    result = shell('"$@" copy a.h5:t - | "$@" copy - a.h5:again')
    assert result.returncode == 0, result.stderr
    assert load("a.h5") == {"t": OLD.tobytes(), "again": OLD.tobytes()}


@pytest.mark.parametrize(
    ("suffix", "count"), [("npy", 2000), ("h5", 1000), ("npz", 400), ("safetensors", 400)]
)
def test_more_inputs_than_open_files(suffix, count):
    save(f"seed.{suffix}", {"t": np.array([0x0123456789ABCDEF])})
    seed, mark = Path(f"seed.{suffix}").read_bytes(), np.int64(0x0123456789ABCDEF).tobytes()
    for number in range(count):
        if suffix == "npz":
            np.savez(f"part{number}.npz", t=[number])
        else:
            Path(f"part{number}.{suffix}").write_bytes(seed.replace(mark, np.int64(number).tobytes()))
    few_files, pattern = [limit("NOFILE", 256)], f"part*.{suffix}"
    forked("concat", pattern, "-o", "all.h5:t", given=few_files)
    with h5py.File("all.h5") as file:
        assert file["t"][...].tolist() == list(range(count))
    verdict = json.loads(forked("check", pattern, "--max", count - 2, "--json", given=few_files, code=1).out)
    assert [tensor["ok"] for tensor in verdict["tensors"]] == [True] * (count - 1) + [False]
