"""What people really type: odd paths and names, every spelling of a value, variables and mistakes."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.destinations import save, tree
from tests.forked import forked, unprivileged

TENSOR = np.arange(6, dtype=np.int16).reshape(2, 3)
SUFFIXES = ("npy", "h5", "npz", "safetensors", "zarr")
ODD_WORDS = [
    "two words",
    "12:30:05",
    "a[0]",
    "[bold]x",
    "größe 温度 🙂",
    'it\'s "$x"',
    "a.b.c",
    "50%d{}\\n",
    "x?*",
]


@pytest.fixture(autouse=True)
def source(empty_folder):
    np.save("t.npy", TENSOR)


def values(cli, *words):
    return cli.json("print", *words)["values"]


def assert_round_trip(cli, destination):
    """The address that was typed, the one that is printed and each with an index all find the tensor."""
    [written] = cli.json("copy", "t.npy", destination)["written"]
    [listed] = cli.json("inspect", written)["tensors"]
    for address in {destination, written, listed["address"]}:
        assert values(cli, address) == TENSOR.tolist()
        assert values(cli, f"{address}[1, 1:]") == [4, 5]


@pytest.mark.parametrize("suffix", ["NPY", "H5", "HDF5", "Npz", "SafeTensors", "ZARR", "zarr/"])
def test_suffixes_in_any_case(cli, suffix):
    assert_round_trip(cli, f"out.{suffix}" + ":w" * (suffix != "NPY"))
    [tensor] = cli.json("inspect", f"out.{suffix}")["tensors"]
    assert tensor["storage"]["format"].lower()[0] == suffix.lower()[0]
    assert sorted(os.listdir()) == [f"out.{suffix}".rstrip("/"), "t.npy"]


@pytest.mark.parametrize("suffix", ["BIN", "Raw"])
def test_raw_suffixes_in_any_case(cli, suffix):
    cli("copy", "t.npy", f"out.{suffix}")
    assert values(cli, f"out.{suffix}", "--raw-dtype", "i16", "--raw-shape", "-1,3") == TENSOR.tolist()


@pytest.mark.parametrize(
    "word", [*ODD_WORDS, os.fsdecode(b"latin-\xe9"), "n" * 240], ids=lambda word: ascii(word)[:20]
)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_odd_paths(cli, suffix, word):
    os.mkdir(word)
    path = f"{word}/{word}.{suffix}"
    assert_round_trip(cli, path + ":w" * (suffix != "npy"))
    assert os.listdir(word) == [f"{word}.{suffix}"]


@pytest.mark.parametrize(
    "name", [*ODD_WORDS[:2], *ODD_WORDS[3:], "kernel:0", "/a//b", "-v", "x.npy:y", "a[0]/b"]
)
@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_odd_names(cli, suffix, name):
    if suffix == "zarr" and "\\" in name:
        assert "Zarr" in cli.fails("copy", "t.npy", f"out.{suffix}:{name}")
    else:
        assert_round_trip(cli, f"out.{suffix}:{name}")


def test_what_exists_wins_over_an_index_and_a_pattern(cli):
    save("a.h5", {"a": TENSOR, "a[0]": [7], "a*": [8]})
    assert [values(cli, f"a.h5:{name}") for name in ("a[0]", "a[1]", "a*", "a[0][0]")] == [
        [7],
        [3, 4, 5],
        [8],
        7,
    ]
    shutil.copy("t.npy", "t.npy[0]")
    assert values(cli, "t.npy[0]") == TENSOR.tolist()


@pytest.mark.parametrize("name", ["data", "data.txt", "wrong.safetensors", "data.bin"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_input_is_known_by_its_content(cli, suffix, name):
    cli("copy", "t.npy", f"out.{suffix}")
    os.rename(f"out.{suffix}", name)
    assert values(cli, name) == TENSOR.tolist()
    assert values(cli, name + ":t" * (suffix != "npy") + "[0]") == [0, 1, 2]


def test_an_existing_destination_with_no_suffix_keeps_its_format(cli):
    save("a.h5", {"old": TENSOR})
    os.rename("a.h5", "results")
    cli("copy", "t.npy", "results:new")
    with h5py.File("results") as file:
        assert sorted(file) == ["new", "old"]


def test_files_whose_names_look_like_options(cli):
    for name in ("-", "-x.npy"):
        shutil.copy("t.npy", name)
    assert cli("print", "--format", "csv", "--", "-x.npy").out == "0,1,2\n3,4,5\n"
    addresses = [tensor["address"] for tensor in cli.json("inspect", "*")["tensors"]]
    assert [values(cli, address) for address in addresses] == [TENSOR.tolist()] * 3


def test_a_tilde_inside_quotes(cli, monkeypatch):
    os.mkdir("home")
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    assert_round_trip(cli, "~/out.h5:w")
    assert os.listdir("home") == ["out.h5"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_symlinks(cli, suffix):
    os.makedirs("real/deep")
    os.symlink("real/deep", "folder")
    os.symlink(f"folder/../future.{suffix}", f"link.{suffix}")
    assert "is a symlink to" in cli.fails("print", f"link.{suffix}")
    assert_round_trip(cli, f"link.{suffix}")
    assert sorted(os.listdir("real")) == ["deep", f"future.{suffix}"]
    assert values(cli, f"folder/../future.{suffix}") == TENSOR.tolist()


def test_dots_after_a_symlink_mean_what_they_do_to_the_system(cli):
    os.makedirs("real/deep")
    os.symlink("real/deep", "folder")
    np.save("real/t.npy", -TENSOR)
    assert values(cli, "folder/../t.npy") == (-TENSOR).tolist()


@pytest.fixture
def read_only():
    """Takes permissions away for the test alone, so that its folder can be removed."""
    modes = {}

    def restrict(path, mode):
        modes[os.path.abspath(path)] = os.stat(path).st_mode
        os.chmod(path, mode)

    yield restrict
    for path, mode in modes.items():
        os.chmod(path, mode)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_read_only_folder(cli, read_only, suffix):
    os.mkdir("shelf")
    cli("copy", "t.npy", f"shelf/a.{suffix}")
    read_only("shelf", 0o555)
    before = tree()
    assert forked("reduce", f"shelf/a.{suffix}", given=[unprivileged()]).out == "15\n"
    for path in (f"shelf/a.{suffix}", f"shelf/new.{suffix}"):
        message = forked("copy", "t.npy", path, "--force", given=[unprivileged()], code=2).err
        assert f"{path}: Permission denied" in message and "folder" in message
    assert tree() == before


@pytest.mark.parametrize(
    ("path", "mode", "line"),
    [
        ("shelf/a.h5", 0o444, "copy t.npy shelf/a.h5:new"),
        ("shelf/a.h5", 0o000, "print shelf/a.h5:t"),
        ("shelf", 0o000, "print shelf/a.h5:t"),
        ("shelf", 0o000, "copy t.npy shelf/b.npy"),
        ("shelf", 0o555, "sort wide.npy --memory 16K --scratch shelf"),
        ("shelf", 0o555, "check t.npy --junit shelf/report.xml"),
    ],
)
def test_permissions_that_are_missing(read_only, path, mode, line):
    os.mkdir("shelf")
    save("shelf/a.h5", {"t": TENSOR})
    np.save("wide.npy", np.zeros(10_000))
    read_only(path, mode)
    message = forked(*line.split(), given=[unprivileged()], code=2).err
    assert "Permission denied. " in message and path in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("print absent.npy", "absent.npy: no such file"),
        ("print absent.h5:w[0]", "absent.h5: no such file"),
        ("print t.nyp", "Did you mean t.npy?"),
        ("print .", "Name one"),
        ("print loop.npy", "symbolic links"),
        ("print empty.npy", "empty"),
        ("print /dev/null", "empty"),
        ("print t.npy:w", "no name"),
        ("print t.npy[0", "not closed"),
        ("print t.npy[0, 1]", "Quote"),
        ("print a.h5:t[0", "not closed"),
        ("print a.h5/t", "a.h5:t"),
        ("print t.npy[0][1]", "one index"),
        ("print a.h5:t[0][1]", "one index"),
        ("print t.npy[[0,1]]", "Use a slice"),
        ("print t.npy[0.5]", "integers, slices"),
        ("print t.npy[2]", "out of range"),
        ("print a.h5:T", "Did you mean t?"),
        ("print *.npz", "no file matches"),
        ("copy t.npy out", "suffix"),
        ("copy t.npy out.txt:w", "no names"),
        ("copy t.npy out.xyz:w", "suffix"),
        ("copy t.npy .", "folder"),
        ("copy t.npy folder.npy", "folder"),
        ("copy t.npy absent/out.npy", "folder does not exist"),
        ("copy t.npy loop.npy", "symbolic links"),
        ("copy t.npy /dev/null", "not a regular file"),
        (f"copy t.npy {'n' * 300}.npy", "too long"),
    ],
    ids=lambda text: text[:24],
)
def test_mistaken_addresses(cli, line, cause):
    save("a.h5", {"t": TENSOR})
    os.symlink("loop.npy", "loop.npy")
    os.mkdir("folder.npy")
    Path("empty.npy").touch()
    message = cli.fails(*line.split())
    assert cause in message and ("Zarr is written" not in message)


def test_an_empty_address(cli):
    """As an unset variable of the shell gives."""
    assert "empty" in cli.fails("print", "")
    assert "empty" in cli.fails("copy", "t.npy", "")


DTYPES = {
    "float16": "float16 FLOAT16 Float16 fp16 FP16 f16 half HALF <f2 np.float16",
    "bfloat16": "bfloat16 BFloat16 bf16 BF16 torch.bfloat16",
    "float32": "float32 fp32 F32 single <f4 >f4 f4",
    "float64": "float64 fp64 f64 double <f8",
    "float8_e4m3fn": "float8_e4m3fn FLOAT8_E4M3FN f8_e4m3 fp8-e4m3 e4m3",
    "float8_e5m2": "float8_e5m2 F8_E5M2 e5m2",
    "int8": "int8 INT8 |i1",
    "int32": "int32 i32 I32 <i4",
    "int64": "int64 i64 <i8 >i8",
    "uint8": "uint8 UInt8 |u1",
    "uint64": "uint64 u64 <u8",
    "bool": "bool BOOL",
    "complex64": "complex64 c64 <c8",
}


@pytest.mark.parametrize("name", DTYPES)
def test_dtypes(cli, name):
    for spelling in DTYPES[name].split():
        cli("create", "a.h5:t", "--shape", 1, "--dtype", spelling, "--force")
        assert cli.json("inspect", "a.h5")["tensors"][0]["dtype"] == name, spelling


@pytest.mark.parametrize(
    ("spelling", "readings"), [("i8", "int8 int64"), ("U8", "uint8 uint64"), ("f8", "float8 float64")]
)
@pytest.mark.parametrize("option", ["--dtype", "--view", "--raw-dtype"])
def test_dtypes_that_could_be_bits_or_bytes(cli, option, spelling, readings):
    message = cli.fails("copy", "t.npy", "out.npy", option, spelling)
    assert all(reading in message for reading in readings.split())


@pytest.mark.parametrize(
    ("shape", "spellings"),
    [
        ((2, 3), ["2,3", "2x3", "2X3", "2 x 3", "2×3", "(2, 3)", "[2,3]", "2 3", " 2, 3, "]),
        ((1000,), ["1000", "(1000,)", "1_000", "1e3"]),
        ((0, 10), ["0x10", "0,10"]),
        ((), ["()", "[]"]),
    ],
)
def test_shapes(cli, shape, spellings):
    for spelling in spellings:
        cli("create", "a.npy", "--shape", spelling, "--force")
        assert np.load("a.npy").shape == shape, spelling


@pytest.mark.parametrize("spelling", ["2,,3", "2.5", "-1", "2;3", "(2,3", "two", "1,024", "2x", "1e30", ""])
def test_shapes_that_are_refused(cli, spelling):
    assert "--shape" in cli.fails("create", "a.npy", "--shape", spelling)


@pytest.mark.parametrize(
    ("size", "spellings"),
    [(1536, "1536,1536B,1.5K,1.5k,1.5KB,1.5KiB,1.5 kib,0x600,1_536"), (1 << 19, ".5M,0.5MiB,512K")],
)
def test_sizes(cli, size, spellings):
    Path("a.bin").write_bytes(bytes(size) + b"\7")
    for spelling in spellings.split(","):
        assert values(cli, "a.bin", "--raw-dtype", "uint8", "--raw-shape", -1, "--raw-offset", spelling) == [
            7
        ]


@pytest.mark.parametrize("spelling", ["1,5G", "-1M", "512X", "G", "", "512", "1.5", "50%", "inf"])
def test_sizes_that_are_refused(cli, spelling):
    assert "--memory" in cli.fails("print", "t.npy", "--memory", spelling)


def test_negative_numbers_and_equals_signs(cli):
    assert cli.json("reduce", "t.npy", "--axis", "-1", "--init", "-1e1", "--op=SUM")["values"] == [-7, 2]
    assert cli.json("transform", "--expr", "-x", "t.npy[0]")["values"] == [0, -1, -2]
    cli("check", "t.npy", "--min", "-inf", "--shape", "*x3")


@pytest.mark.parametrize(
    ("option", "bad", "good"),
    [
        ("engine", "abacus", "CPU"),
        ("device", "first", "0"),
        ("threads", "0", "3"),
        ("memory", "lots", "1.5G"),
        ("scratch", "absent", "."),
    ],
)
def test_variables(cli, monkeypatch, option, bad, good):
    variable = f"TENSORCLI_{option.upper()}"
    for value in (good, ""):
        monkeypatch.setenv(variable, value)
        assert cli("reduce", "t.npy").out == "15\n"
    monkeypatch.setenv(variable, bad)
    assert variable in cli.fails("reduce", "t.npy")
    assert cli("reduce", "t.npy", f"--{option}", good).out == "15\n"


def test_the_memory_variable_sets_the_budget(cli, monkeypatch):
    np.save("long.npy", np.array([b"x" * 5000]))
    monkeypatch.setenv("TENSORCLI_MEMORY", "2K")
    assert "budget of 2 KiB" in cli.fails("print", "long.npy")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prnt t.npy", "tensorcli print t.npy --json"),
        ("print", "ADDRESS"),
        ("print t.npy t.npy", "extra"),
        ("print t.npy --fromat csv", "--format"),
        ("print t.npy --format xml", "pretty, plain, csv"),
        ("print t.npy --precision", "--precision"),
        ("create a.npy", "--shape"),
        ("concat t.npy t.npy", "--output"),
        ("copy t.npy -", "stdout"),
        ("diff t.npy t.npy --rtol -1", "--rtol"),
        ("check t.npy --max [bold]", "[bold]"),
    ],
)
def test_usage_errors_are_json_too(cli, line, cause):
    command, *rest = line.split()
    outcome = cli(command, "--json", *rest, code=2)
    assert cause in outcome.json["error"]["message"] and cause in outcome.err
    assert not outcome.json.get("ok")


def test_an_option_before_the_command(cli):
    assert (
        "tensorcli inspect t.npy --json" in cli("--json", "inspect", "t.npy", code=2).json["error"]["message"]
    )


def test_a_traceback_only_with_debug(cli):
    assert "Traceback" not in cli.fails("print", "absent.npy")
    assert "Traceback" in cli.fails("print", "absent.npy", "--debug")
