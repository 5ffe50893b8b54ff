"""Inputs that must be called what they are, and suggested commands that must run whatever the names."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorcli.core.dtypes import named
from tests.pytorch_files import save, write_zip


@pytest.mark.parametrize(
    ("name", "members", "words"),
    [
        ("x.pt", ["version", "byteorder", ".data/serialization_id"], "torch.save leaves one when it fails"),
        ("x.pt2", ["archive_format", "data/weights/weight_0", "byteorder", "version"], "torch.export"),
        ("x.pt2", ["serialized_exported_program.json", "serialized_state_dict.pt"], "torch.export"),
        ("x.bin", [], "GGML"),
    ],
)
def test_a_file_that_cannot_be_read_is_called_what_it_is(cli, name, members, words):
    os.mkdir("run")
    np.save("run/sound.npy", [1])
    write_zip(f"run/{name}", dict.fromkeys(members, "1"))
    if not members:
        Path("run", name).write_bytes(b"tjgg" + bytes(range(60)))
    assert words in cli.fails("inspect", f"run/{name}")
    assert words in cli.fails("check", "run")


def test_check_says_that_a_tensor_is_empty(cli):
    save("x.bin", {"a.weight": np.ones(0, "f4"), "a.bias": np.ones(3, "f4")})
    said = cli("check", "x.bin")
    assert "OK 2 tensors (finite); 1 is empty" in said.out
    assert "x.bin:a.weight is empty" in said.err and "ZeRO-3" in said.err
    np.savez("x.npz", a=np.ones((2, 0)), b=np.ones(0))
    assert cli("check", "x.npz", "--json").json["notes"] == ["x.npz:a and 1 more are empty"]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_bytes_of_no_stated_type_are_not_called_different_from_numbers(cli, name):
    ones = np.ones(4, named(name))
    np.savez("bytes.npz", w=ones.view(f"V{ones.itemsize}"))
    np.save("ones.npy", np.ones(4, "f4"))
    for number, sides in enumerate([("bytes.npz:w", "ones.npy"), ("ones.npy", "bytes.npz:w")], 1):
        message = cli.fails("diff", *sides, "--any-dtype")
        assert "bytes.npz:w" in message and f"--view {number}={name}" in message
        cli("diff", *sides, "--any-dtype", "--view", f"{number}={name}")
    cli("diff", "bytes.npz", "bytes.npz")


def words_in_bash(line):
    script = f"tensorcli() {{ printf '%s\\0' \"$@\"; }}; {line}"
    return (
        subprocess.run(["bash", "-c", script], capture_output=True, check=True)
        .stdout.decode()
        .split("\0")[:-1]
    )


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["a\nb", "it's\t\\n$(x)`y`", "\x1b[31m7", "\u202eé\x85", "end\r\n"])
@pytest.mark.parametrize("file", ["x.safetensors", "-x\ny.safetensors"])
def test_a_suggested_command_runs_whatever_the_names(cli, name, file):
    values = np.arange(64.0).reshape(8, 8)
    save_file({name: values}, "sound.safetensors")
    save_file({name: values.T.copy()}, file)
    reports = (
        cli("check", "--max", "7", "--", file, code=1),
        cli("diff", "--", file, "sound.safetensors", code=1),
    )
    lines = [line for each in reports for line in each.out.splitlines() if "  tensorcli " in line]
    commands = list(map(words_in_bash, lines))
    assert {words[0] for words in commands} == {"print", "diff"}
    for words in commands:
        cli(*words)


def save_months(path, units, times, calendar="standard"):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", ("time",))[:] = times
        file["time"].setncatts({"units": units, "calendar": calendar})
        file.createVariable("v", "f8", ("time",))[:] = times


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_whole_months_and_years_are_joined(cli, calendar):
    netcdf = pytest.importorskip("netCDF4")
    save_months("a.nc", "months since 2000-01-01", range(12), calendar)
    save_months("b.nc", "months since 2001-01-01", range(12), calendar)
    save_months("c.nc", "years since 2002-07-01", range(2), calendar)
    cli("concat", "a.nc", "c.nc", "b.nc", "--axis", "time", "-o", "o.nc")
    with netcdf.Dataset("o.nc") as file:
        assert file["time"].units == "months since 2000-01-01"
        assert file["time"][:].tolist() == [*range(24), 30, 42]
    assert cli("reduce", "o.nc:v", "--sel", "time=2001-03..2001-04").out.strip() in ("5", "5.0")
    if shutil.which("cdo"):
        dates = subprocess.run(["cdo", "-s", "showdate", "o.nc"], capture_output=True, text=True, check=True)
        assert dates.stdout.split()[-3:] == ["2001-12-01", "2002-07-01", "2003-07-01"]


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize(("unit", "step"), [("months", 1), ("years", 1 / 12)])
def test_whole_months_and_years_are_grouped(cli, calendar, unit, step):
    times = np.arange(26) * step
    save_months("a.nc", f"{unit} since 2000-11-01", times, calendar)
    cli("reduce", "a.nc:v", "--resample", "time=year", "--op", "max", "-o", "years.npy")
    assert np.load("years.npy").tolist() == times[[1, 13, 25]].tolist()
    cli("reduce", "a.nc:v", "--group-by", "time.month", "--op", "min", "-o", "months.npy")
    assert np.load("months.npy").tolist() == np.roll(times[:12], -2).tolist()


@pytest.mark.parametrize("units", ["days since 2001-01-01", "months since 2001-01-16"])
@pytest.mark.parametrize("order", [(), ("--keep-order",)])
def test_months_that_do_not_go_into_other_units_name_their_file(cli, units, order):
    save_months("a.nc", "months since 2000-01-01", range(2))
    save_months("b.nc", units, range(2))
    message = cli.fails("concat", "a.nc", "b.nc", "--axis", "time", "-o", "o.nc", *order)
    assert f"b.nc:time: its times are in '{units}" in message and "months differ in length" in message
