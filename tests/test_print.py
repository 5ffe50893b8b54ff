"""`print` in the formats that scripts read: plain, CSV and JSON."""

import csv
import io
import json
import math

import h5py
import ml_dtypes
import numpy as np
import pytest

from tensorcli.render.bulk.digits import BlockFormat

SPECIALS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7, 0.5, 100.0, 999999.5]
DTYPES = [
    "bool",
    "int8",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    ">f4",
    "float64",
]


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        return np.asarray(values >> rng.integers(0, info.bits, shape).astype(dtype))
    values = rng.standard_normal(shape) * 10.0 ** rng.integers(-6, 4, shape)
    with np.errstate(over="ignore"):
        return np.where(rng.random(shape) < 0.1, rng.choice(SPECIALS, shape), values).astype(dtype)


def plain_text(values, digits=6, align=True, element=" ", row="\n", channels=False):
    if channels:
        values = values.reshape(*values.shape[:-2], math.prod(values.shape[-2:]))
    values = np.atleast_2d(values)
    form = f"%.{digits}g" if values.dtype.kind == "f" else "%d"
    text = ""
    for index in np.ndindex(values.shape[:-2]):
        rows = [[form % value for value in line] for line in values[index].tolist()]
        width = max((len(word) for line in rows for word in line), default=0) if align else 0
        text += "".join("".join(word.rjust(width) + element for word in line) + row for line in rows) + row
    return text


def test_plain_is_what_arm_compute_library_printed(cli, small_blocks, reference_data):
    folder = reference_data / "acl"
    for case in json.loads((folder / "cases.json").read_text()):
        options = ["--format", "plain", "--mode", case["region"], "--valid", ",".join(case["valid"])]
        options += ["--padding", ",".join(map(str, case["padding"]))]
        options += [] if case["channels"] == 1 else ["--channels", case["channels"]]
        options += ["--element-delim", case["element_delim"], "--row-delim", case["row_delim"]]
        options += [] if case["precision"] == "default" else ["--precision", case["precision"]]
        options += [] if case["align"] else ["--no-align"]
        for run in (cli, small_blocks):
            printed = run("print", folder / f"{case['name']}.npy", *options).data
            assert printed == (folder / f"{case['name']}.txt").read_bytes(), case["name"]


@pytest.mark.parametrize("seed", range(60))
def test_plain_on_random_buffers(small_blocks, seed):
    rng = np.random.default_rng(seed)
    inner = rng.integers(1, 6, rng.integers(1, 5)).tolist()
    top, right, bottom, left = padding = rng.integers(0, 3, 4) * [len(inner) > 1, 1, len(inner) > 1, 1]
    margins = ([(0, 0)] * len(inner) + [(top, bottom), (left, right)])[-len(inner) :]
    channels = [int(rng.integers(2, 5))] * int(rng.integers(2))
    shape = [length + low + high for length, (low, high) in zip(inner, margins, strict=True)] + channels
    buffer = random_values(rng, shape, rng.choice(DTYPES))
    np.save("x.npy", np.asfortranarray(buffer) if seed % 3 == 0 else buffer)
    valid = [sorted(rng.choice(length + 1, 2, replace=False)) for length in inner]
    unpadded = buffer[tuple(slice(low, low + n) for n, (low, _) in zip(inner, margins, strict=True))]
    regions = {"full": buffer, "no-padding": unpadded, "valid": unpadded[tuple(slice(*v) for v in valid)]}
    precision, align = int(rng.integers(0, 19)), bool(rng.integers(2))
    element, row = str(rng.choice([" ", "", ", ", "%s", "→"])), str(rng.choice(["\n", ";\n", "", "%"]))
    options = ["--padding", ",".join(map(str, padding)), "--valid", ",".join(f"{a}:{b}" for a, b in valid)]
    options += ["--precision", precision, "--element-delim", element, "--row-delim", row]
    options += ["--channels", *channels] * len(channels) + ["--no-align"] * (not align)
    for region, values in regions.items():
        printed = small_blocks("print", "x.npy", "--format", "plain", "--region", region, *options).out
        assert printed == plain_text(values, precision, align, element, row, bool(channels))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (0, 2, 2), (700, 2, 3), (2, 130, 131)])
def test_plain_at_every_size(cli, shape, dtype):
    values = random_values(np.random.default_rng(1), shape, dtype)
    if values.ndim == 3 and values.size:
        # The slices need different widths, and the first one's is set by its very last value.
        values[0].flat[:-1] = 1
    np.save("x.npy", values)
    assert cli("print", "x.npy", "--format", "plain", "--memory", "5M").out == plain_text(values)


@pytest.mark.parametrize("digits", range(1, 11))
def test_block_format_is_percent_g(digits):
    rng = np.random.default_rng(digits)
    powers = 10.0 ** np.arange(-110, 110)
    with np.errstate(invalid="ignore"):
        values = np.concatenate(
            [
                rng.integers(0, 1 << 32, 4000, np.uint32).view(np.float32),
                rng.integers(0, 1 << 64, 2000, np.uint64).view(np.float64),
                rng.integers(-(10**5), 10**5, 4000) * 10.0 ** rng.integers(-12, 9, 4000),
                (rng.integers(10 ** (digits - 1), 10**digits, 2000) + 0.5) * rng.choice(powers, 2000),
                *(powers * nudge for nudge in (1, 1 - 2e-16, 1 + 3e-16, 1 - 0.5 * 10.0**-digits)),
                SPECIALS,
            ]
        )
    block_format = BlockFormat(digits)
    cells, lengths = block_format.cells(values)
    expected = [f"{value:.{digits}g}" for value in values.tolist()]
    assert [bytes(cell).decode().lstrip() for cell in cells] == expected
    assert lengths.tolist() == block_format.lengths(values).tolist() == list(map(len, expected))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(5,), (2, 3, 4), (40, 50)])
def test_csv_reads_back_exactly(cli, shape, dtype):
    values = random_values(np.random.default_rng(2), shape, dtype)
    np.save("x.npy", values)
    text = cli("print", "x.npy", "--format", "csv").out
    assert len(text.splitlines()) == values.size // shape[-1]
    np.testing.assert_array_equal(np.loadtxt(io.StringIO(text), dtype, delimiter=",").reshape(shape), values)


def strict(value):
    if isinstance(value, list):
        return list(map(strict, value))
    if isinstance(value, complex):
        return strict([value.real, value.imag])
    return value if math.isfinite(value) else str(value)


@pytest.mark.parametrize("dtype", ["bool", "uint64", "float16", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,), (1, 1, 40), (3, 1, 7, 2)])
def test_json_is_tolist(small_blocks, shape, dtype):
    values = random_values(np.random.default_rng(3), shape, dtype)
    np.save("x.npy", values)
    expected = {"shape": list(shape), "dtype": dtype, "values": strict(values.tolist())}
    assert repr(small_blocks.json("print", "x.npy")) == repr(expected)


def test_json_of_a_read_that_fails_half_way_is_one_error_object(small_blocks):
    with h5py.File("x.h5", "w") as file:
        tensor = file.create_dataset("x", data=np.arange(400.0), chunks=(10,), compression="gzip")
        tensor.id.write_direct_chunk((390,), b"this is not deflate")
    assert "message" in small_blocks.json("print", "x.h5:x", code=2)["error"]


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (np.array([1 + 2j, complex(np.nan, -0.5)]), [], ["1+2j", "nan-0.5j"]),
        (np.array([0.1, np.nan], ml_dtypes.bfloat16).view("V2"), ["--view", "bf16"], ["0.100098", "nan"]),
        (np.array([448, -1.5], ml_dtypes.float8_e4m3fn).view("V1"), ["--view", "e4m3"], ["448", "-1.5"]),
        (np.array([100, 0.25, 1e-5, 1e20, 0], np.longdouble), [], ["100", "0.25", "1e-05", "1e+20", "0"]),
        (np.array([1.0, -2.0], ">f4"), ["--hex"], ["0x3f800000", "0xc0000000"]),
        (np.array([-1, 2], np.int16), ["--hex", "--fixed-point", "1"], ["0xffff", "0x0002"]),
        (np.array([-1, 2], np.int16), ["--fixed-point", "1"], ["-0.5", "1"]),
        (np.array(["é[b]", "a\x1b\n"]), [], ["é[b]", "a\\x1b\\n"]),
        (np.array([b"a\xff", b"b"]), [], ["a\\xff", "b"]),
        (np.frombuffer(b"abcdef", "V3"), [], ["0x616263", "0x646566"]),
        (np.array([(1, 0.5, b"x,y")], "i4,f4,S3"), [], ['(1, 0.5, "x,y")']),
    ],
)
def test_every_kind_of_value(cli, values, options, words):
    np.save("x.npy", values)
    options = [*options, "--precision", "6"]
    plain = cli("print", "x.npy", "--format", "plain", "--no-align", "--element-delim", "|", *options).out
    assert plain == "|".join(words) + "|\n\n"
    assert list(csv.reader([cli("print", "x.npy", "--format", "csv", *options).out])) == [words]
    pretty = cli("print", "x.npy", *options).out
    assert all(word in pretty for word in words)
    assert len(cli.json("print", "x.npy", *options)["values"]) == len(words)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is float64 here")
def test_long_double_keeps_its_digits(cli):
    third = np.longdouble(1) / 3
    np.save("x.npy", [third])
    assert np.longdouble(cli("print", "x.npy", "--format", "csv").out.strip()) == third
    assert json.loads(cli("print", "x.npy", "--json").out, parse_float=np.longdouble)["values"] == [third]


def test_variable_length_values(cli):
    with h5py.File("x.h5", "w") as file:
        file["text"] = ["one", "twö"]
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2]
        file.create_dataset("refs", (2,), h5py.ref_dtype)[0] = file["text"].ref
    expected = {"text": ["one", "twö"], "ragged": [[1, 2], []], "refs": ["-> /text", "null"]}
    for name, values in expected.items():
        assert cli.json("print", f"x.h5:{name}")["values"] == values
        for form in ("pretty", "plain", "csv"):
            assert str(values[0]) in cli("print", f"x.h5:{name}", "--format", form).out


@pytest.mark.parametrize("form", ["pretty", "plain", "csv"])
def test_a_scalar_result_is_one_number_that_reads_back(cli, form):
    np.save("x.npy", np.float32([0.1, 1 / 3]))
    assert cli("reduce", "x.npy", "--op", "max", "--format", form).out == f"{float(np.float32(1 / 3))}\n"
    assert cli("reduce", "x.npy", "--op", "max", "--format", form, "--precision", "2").out == "0.33\n"
