"""`.csv`, `.tsv`, `.txt` and `.h` as destinations, and the fewest digits. NumPy and C compilers judge."""

import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorcli.core.decimals import shortest_words


def any_bits(dtype, shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)


def test_fewest_digits_are_numpys():
    powers = np.ldexp(np.float32(1), np.arange(-149, 128))
    tens = (10.0 ** np.arange(-45, 39)).astype("f4")
    usual = np.random.default_rng(0).normal(size=5000).astype("f4")
    halves = np.arange(1 << 16, dtype="u2").view("f2")[::3]
    for values in (any_bits("f4", 10_000), powers, -powers, tens, np.nextafter(tens, 0), usual, halves):
        values = values[np.isfinite(values)]
        assert list(map(Decimal, shortest_words(values))) == [Decimal(str(value)) for value in values]


def test_digits_survive_a_reader_that_goes_through_float64():
    values = np.uint32([0x15AE43FD, 0x15AE43FE]).view("f4")
    assert shortest_words(values) == ["7.0385307e-26", "7.0385313e-26"]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e3m4"])
def test_narrow_floats_read_back(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    values = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)[:: 6 * dtype.itemsize - 5]
    with np.errstate(invalid="ignore"):
        values = values[np.isfinite(values)]
    words = shortest_words(values)
    assert max(len(Decimal(word).normalize().as_tuple().digits) for word in words) <= 2 + dtype.itemsize
    assert np.array(words, float).astype(dtype).tobytes() == values.tobytes()


@pytest.mark.parametrize("options", [["--format", "csv"], ["--format", "plain"], []])
def test_print_offers_them(cli, options):
    np.save("a.npy", np.resize(np.float32([0.1, 1 / 3]), (600, 2)))
    assert re.search(
        r"0\.1[ ,]+0\.33333334\s", cli("print", "a.npy", "--precision", "shortest", *options).out
    )


@pytest.mark.parametrize(("name", "separator"), [("o.csv", ","), ("o.tsv", "\t"), ("o.txt", None)])
@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "i1", "i8", "u8", "c8"])
def test_text_reads_back(cli, small_blocks, name, separator, dtype):
    np.save("a.npy", values := np.asfortranarray(any_bits(dtype, (5, 21))))
    small_blocks("copy", "a.npy", name)
    np.testing.assert_array_equal(np.loadtxt(name, dtype, delimiter=separator), values)
    cli("copy", name, "back.npy")
    np.testing.assert_array_equal(np.load("back.npy").astype(dtype), values)


@pytest.mark.parametrize(
    ("values", "name", "text", "said"),
    [
        (np.float32([0.1, 2, np.nan]), "o.csv", "0.1\n2.0\nnan\n", None),
        (np.array(True), "o.txt", "1\n", None),
        (np.arange(4).reshape(2, 1, 2), "o.txt", "0 1\n\n2 3\n", None),
        (np.arange(4).reshape(2, 1, 2), "o.csv", "0,1\n2,3\n", "reads back as (2, 2)"),
        (np.zeros((0, 2)), "o.csv", "", "no values"),
    ],
)
def test_rows_and_slices(cli, values, name, text, said):
    np.save("a.npy", values)
    notes = cli("copy", "a.npy", name).err
    assert Path(name).read_text() == text
    assert said in notes if said else "note" not in notes


@pytest.mark.parametrize("name", ["o.csv", "o.h"])
def test_refusals(cli, name):
    np.save("words.npy", np.array(["=1+1"]))
    np.save("a.npy", np.arange(3))
    assert "not numbers" in cli.fails("copy", "words.npy", name)
    cli("copy", "a.npy", name)
    assert "--force" in cli.fails("copy", "a.npy", name)
    cli.fails("copy", "a.npy[:1]", f"{name}[:1]")


def test_a_header_of_one_array_reads_back(cli):
    np.save("weights.npy", values := np.arange(42, dtype="f4").reshape(2, 3, 7) / 4)
    cli("copy", "weights.npy", "weights.h")
    assert "static const float weights[2][3][7] = {\n" in Path("weights.h").read_text()
    assert cli.json("print", "weights.h")["values"] == values.tolist()


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-xc++", "-std=c++17"]])
def test_a_header_compiles_to_the_same_bits(small_blocks, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"{compiler[0]} is not installed")
    tensors = {
        code: any_bits(code, (2, 3, 9)) for code in ("i1", "u1", "i2", "u4", "u8", "f2", "f4", "f8", "c8")
    }
    for code in ("f4", "f8"):
        info = np.finfo(code)
        edges = np.array(
            [np.nan, -np.nan, np.inf, -np.inf, -0.0, info.max, info.smallest_subnormal, 1e16], code
        )
        payloads = (edges[:4].view(f"u{info.bits // 8}") + 5).view(code)
        tensors[f"edges_{code}"] = np.concatenate([edges, payloads])
    tensors |= {f"least_{code}": np.array([np.iinfo(code).min], code) for code in ("i4", "i8")}
    tensors |= {"flags": np.array([[True], [False]]), "scalar": np.array(0.1), "none": np.zeros((2, 0), "f4")}
    tensors["brain"] = any_bits(ml_dtypes.bfloat16, 20)
    names = ["a.b", "a_b", "a-b", "a_b_2", "0", "int", "class", "y1", "gamma", "NAN", "M_PI", "__x", "é", "è"]
    names += ["*/ int x; /*", "a??/b", "two\nlines\\", "size_t", "INT8_MAX", "main", "tensor_int", "abs"]
    tensors |= {name: np.int16([number]) for number, name in enumerate(names)}
    save_file(tensors, "a.safetensors")
    small_blocks("copy", "a.safetensors", "2 odd*.h")
    text = Path("2 odd*.h").read_text("ascii")
    arrays = re.findall(r"^/\* (.*): \w+, shape .*\nstatic const \w+ (\w+)", text, re.MULTILINE)
    assert len(arrays) == len(tensors) and ("a_b", "a_b") in arrays
    writes = "".join(f"fwrite({array}, sizeof {array}, 1, stdout);\n" for _, array in arrays)
    includes = '#include <stdio.h>\n#include "2 odd*.h"\n#include "2 odd*.h"\n'
    Path("main.c").write_text(f"{includes}int main(void) {{\n{writes}return 0;\n}}\n")
    subprocess.run(
        [*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c", "-o", "main"], check=True
    )
    spelt = (re.sub(r"<U\+(\w+)>", lambda match: chr(int(match[1], 16)), name) for name, _ in arrays)
    expected = b"".join(tensors[name].tobytes() or bytes(4) for name in spelt)
    assert subprocess.run(["./main"], capture_output=True, check=True).stdout == expected


@pytest.mark.parametrize("name", ["o.txt", "o.h"])
def test_an_archive_that_has_such_a_name_is_added_to(cli, name):
    np.save("a.npy", [1, 2])
    with open(name, "wb") as file:
        np.savez(file, kept=[3])
    cli("copy", "a.npy", f"{name}:added", "--force")
    with np.load(name) as archive:
        assert {key: list(archive[key]) for key in archive} == {"kept": [3], "added": [1, 2]}


@pytest.mark.parametrize("name", ["o.txt", "o.h"])
def test_a_npy_file_that_has_such_a_name_stays_one_unless_it_is_overwritten(cli, name):
    np.save("a.npy", [1, 2])
    Path(name).write_bytes(Path("a.npy").read_bytes())
    cli("copy", "a.npy[::-1]", name, "--force")
    assert np.load(name).tolist() == [2, 1]
    cli("copy", "a.npy", name, "--overwrite")
    as_text = Path(name).read_text("ascii")
    cli("copy", "a.npy", name, "--force")
    assert Path(name).read_text("ascii") == as_text
