"""Seeded property tests of the parsers: any input gives the right result or a clean error."""

import io
import json
import os
import random
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

from tensorcli.cli import values
from tensorcli.core.address import name_matcher, natural_key
from tensorcli.core.dtypes import parse_dtype
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import LAYOUT_KEY
from tensorcli.core.misspellings import nearest_hint
from tensorcli.formats.npy_header import read_header
from tensorcli.ops.expressions.parser import parse_expression
from tests.destinations import save
from tests.format_samples import mutations

NAME_PIECES = [*"ab0:[]*?,. -é~\\\n\x1b<&", "[0]", "[:]", ".h5", ".npy", ":smile:", "[red]", "**"]


@pytest.fixture
def rng():
    return random.Random(7)


def jumble(rng, pieces, most):
    return "".join(rng.choices(pieces, k=rng.randint(1, most)))


def result_or_error(cli, *words):
    """The JSON object; the fixture refuses internal errors and what is not strict JSON."""
    outcome = cli(*words[:1], "--json", *words[1:], code=None)
    assert (outcome.code == 2) == ("error" in outcome.json), words
    return None if outcome.code == 2 else outcome.json


def odd_files(rng):
    """Files with odd paths and names, whose every tensor is a different number."""
    numbers = iter(range(1000))
    for suffix in ["h5", "npz", "safetensors", "npy"] * 3:
        names = {jumble(rng, [*NAME_PIECES, "/"], 4).strip("/") + rng.choice(["", "x"]) for _ in range(6)}
        names = [
            f"{at}{name}".replace("/.", "/_").replace("//", "/") for at, name in enumerate(sorted(names))
        ]
        names = ["t"] if suffix == "npy" else ["t", "t[0]", "t:0", "t*", *names]
        save(f"made.{suffix}", {name: np.array([next(numbers)]) for name in names})
        # Each path tends to continue another, as if it were an address in that file.
        stem = rng.choice(["", *sorted(name for name in os.listdir() if not name.startswith("made"))])
        path = stem + rng.choice([":t", ":t:0", "[0]", "f" + jumble(rng, NAME_PIECES, 3)])
        while os.path.exists(path):
            path += "_"
        os.rename(f"made.{suffix}", path)
    return next(numbers)


@pytest.mark.parametrize("seed", range(4))
def test_every_printed_address_reads_back_as_its_tensor(cli, seed):
    count = odd_files(random.Random(seed))
    tensors = cli.json("inspect", "*", "--stats")["tensors"]
    assert sorted(tensor["stats"]["max"] for tensor in tensors) == list(range(count))
    for tensor in tensors:
        assert cli.json("print", tensor["address"])["values"] == [tensor["stats"]["max"]], tensor["address"]


def test_the_address_of_a_part_reads_back_beside_a_tensor_of_that_name(cli):
    save("a.h5", {"t": np.array([[1], [2]]), "t[0]": np.array([3])})
    [tensor] = cli.json("inspect", "a.h5:/t/[0]", "--stats")["tensors"]
    assert cli.json("print", tensor["address"])["values"] == [tensor["stats"]["max"]] == [1]


def test_odd_names_stay_text_in_the_terminal_and_junit(cli):
    count = odd_files(random.Random(0))
    shown = cli("inspect", "*").out + cli("check", "*", "--max", -1, "--junit", "report.xml", code=1).out
    assert "\x1b" not in shown and "\\x1b" in shown and "😄" not in shown
    assert len(ElementTree.parse("report.xml").findall(".//failure")) == count


def test_any_address(cli, rng):
    np.save("a.npy", np.zeros((2, 2)))
    save("a.h5", {"a": np.zeros((2, 2)), "b/a": np.zeros(2)})
    pieces = [*NAME_PIECES, "/", "a.h5", "a.h5:", "a.npy", "...", "None", "\udce9", "-1"]
    read = 0
    for _ in range(500):
        address = rng.choice(["a.h5:", "a.h5:a", "a.npy", "a"]) + jumble(rng, pieces, 3)
        read += bool(result_or_error(cli, rng.choice(["print", "inspect"]), address))
    assert read > 10


def test_any_destination(cli, rng):
    np.save("t.npy", [1, 2])
    written = 0
    for turn in range(300):
        start = rng.choice(["{}.h5:", "{}.npz:", "{}.safetensors:", "{}.zarr:", "{}.npy", "{}"]).format(turn)
        address = start + jumble(rng, [*NAME_PIECES, "/", "\udce9"], 3)
        if result := result_or_error(cli, "copy", "t.npy", address):
            written += 1
            assert cli.json("print", *result["written"])["values"] == [1, 2], address
    assert written > 100 and not list(Path().glob("*draft*"))


def test_patterns_agree_with_a_plain_matcher(rng):
    def matches(pattern, name):
        if not pattern:
            return name[:1] in ("", "/")
        if pattern.startswith("**"):
            none = pattern.startswith("**/") and matches(pattern[3:], name)
            return none or any(matches(pattern[2:], name[at:]) for at in range(len(name) + 1))
        within = name[:1] not in ("", "/")
        if pattern[0] == "*":
            return matches(pattern[1:], name) or (within and matches(pattern, name[1:]))
        return (within if pattern[0] == "?" else name[:1] == pattern[0]) and matches(pattern[1:], name[1:])

    for _ in range(3000):
        parts = [
            rng.choice(["**", "*", "a*", "*b", "?", "a", "[a]", "a?b", "+"]) for _ in range(rng.randint(1, 3))
        ]
        name = "/".join(jumble(rng, ["a", "b", "[a]", "+", "\n"], 3) for _ in range(rng.randint(1, 3)))
        assert name_matcher("/".join(parts))(name) == matches("/".join(parts), name), (parts, name)


@pytest.mark.parametrize("address", ["x.npy[0, [2, 5]]", "x.npy[[0, 1], 1:]", "x.npz:t[:, [True]]"])
def test_a_list_in_an_index_is_refused_as_one(cli, address):
    np.save("x.npy", np.zeros((2, 6)))
    np.savez("x.npz", t=np.zeros((2, 6)))
    assert "lists and masks" in cli.fails("print", address)


def test_a_misspelt_name_is_found_among_very_many():
    names = [f"layers/{number}/{part}" for number in range(5000) for part in ("weight", "bias")]
    assert nearest_hint("layers/4312/wieght", names).startswith("Did you mean layers/4312/weight or")


def test_natural_order(rng):
    numbers = [(rng.randrange(10 ** rng.randint(1, 30)), rng.randrange(20)) for _ in range(200)]
    names = {pair: "layer{}/w{}".format(*pair) for pair in numbers}
    assert sorted(names.values(), key=natural_key) == [names[pair] for pair in sorted(names)]


def random_index(rng):
    def bound():
        return rng.choice(["", "", rng.randint(-7, 7), rng.choice([10**25, -(10**25), "None"])])

    def item():
        sliced = [f"{bound()}:{bound()}", f"{bound()}:{bound()}:{bound()}"] * 2
        return rng.choice([*sliced, rng.randint(-5, 5), "...", "None"])

    return rng.choice([",", ", ", " , "]).join(str(item()) for _ in range(rng.randint(1, 4)))


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (4, 1, 6)], ids=str)
def test_indexes_agree_with_numpy(cli, rng, shape):
    np.save("t.npy", tensor := np.arange(np.prod(shape, dtype=int)).reshape(shape))
    for _ in range(150):
        text = random_index(rng)
        result = result_or_error(cli, "print", f"t.npy[{text}]")
        try:
            expected = eval(f"tensor[{text}]", {"tensor": tensor})
        except (IndexError, ValueError):
            assert result is None, text
        else:
            assert (result["shape"], result["values"]) == (list(expected.shape), expected.tolist()), text


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["x", "y", "x", "y", "2.5", "3", "pi"])
    a, b, c = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    operator = rng.choice("+-*/")
    calls = [f"abs({a})", f"maximum({a}, {b})", f"where(({a}) < ({b}), {c}, x)", f"tanh({a})"]
    return rng.choice([f"{a} {operator} {b}", f"({a}){operator}({b})", f"-{a}", f"({a})**2", *calls])


def test_expressions_agree_with_numpy(cli, rng):
    x, y = np.random.default_rng(0).normal(size=(2, 8))
    np.save("x.npy", x)
    np.save("y.npy", y)
    for _ in range(150):
        text = f"x + {random_expression(rng, 4)}"
        with np.errstate(all="ignore"), suppress(ZeroDivisionError):
            expected = eval(text, {**vars(np), "x": x, "y": y})
            found = cli.json("transform", "x.npy", "y.npy", "--expr", text)["values"]
            np.testing.assert_allclose(list(map(float, found)), expected, 1e-9, 1e-12, err_msg=text)


EXPRESSION_PIECES = [
    *"xxxy()(),+-*/%&|~<^. 01é#\n'[]",
    *(
        "**",
        "//",
        "==",
        "1e999",
        "2j",
        "True",
        "nan",
        "9" * 30,
        "abs(",
        "where(",
        "clip(",
        "\udce9",
        "lambda:",
    ),
]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "complex64"])
def test_any_expression(cli, rng, dtype):
    np.save("t.npy", np.array([0, 1, 100]).astype(dtype))
    parsed = set()
    for _ in range(6000):
        with suppress(TensorError):
            parse_expression(text := jumble(rng, EXPRESSION_PIECES, 6), "xy")
            parsed.add(text)
    assert len(parsed) > 100
    for text in rng.sample(sorted(parsed), 100):
        result_or_error(cli, "transform", "t.npy", "t.npy", "--expr", text)


@pytest.mark.parametrize(
    "text",
    [
        "open('ran', 'w')",
        "x.tofile('ran')",
        "[x for x in x]",
        "(y := x)",
        "f'{x}'",
        "abs(*x)",
        "x < 1 < 2",
        "",
    ],
)
def test_python_is_no_expression(cli, text):
    np.save("t.npy", [1])
    assert "expression" in cli.fails("transform", "t.npy", "--expr", text)


@pytest.mark.parametrize(
    "tensor",
    [np.arange(6, dtype=">i2").reshape(2, 3).T, np.ones(2, [("a", "u1", (2,)), ("é温", "<f4")])],
    ids=["numbers", "records"],
)
def test_any_npy_header_gives_numpys_answer_or_an_error(cli, tensor):
    with warnings.catch_warnings(action="ignore"):
        np.save(stream := io.BytesIO(), tensor)
    compared = 0
    for turn, data in enumerate(mutations(stream.getvalue(), 3000)):
        try:
            header = read_header(io.BytesIO(data))
        except TensorError:
            continue
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            expected = None
            expected = np.load(io.BytesIO(data))
        if expected is not None:
            compared += 1
            assert (header.shape, header.dtype) == (expected.shape, expected.dtype), data
        if expected is None or turn % 10 == 0:
            Path("t.npy").write_bytes(data)
            result_or_error(cli, "print", "t.npy") if turn % 3 == 0 else None
    assert compared > 100


ODD_TYPES = [
    "|S0",
    "<U0",
    "|V0",
    "|O",
    "<M8[s]",
    "<m8",
    "<f16",
    "T",
    "(2,)<i2",
    "<i2,<f4",
    [],
    [("", "|V4")],
    5,
]
ODD_SHAPES = [(), (0,), (2,), (0, 1 << 40), (0, 1 << 62, 1 << 62), (-1,), (True,), [2], (2.0,)]


@pytest.mark.parametrize("descr", [*ODD_TYPES, [("a", "|O")], [("a", "<i2", (0,))], "<f4"], ids=str)
def test_odd_npy_headers(cli, descr):
    for shape in ODD_SHAPES:
        text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
        Path("t.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + bytes(32))
        for line in (
            "inspect t.npy --stats",
            "print t.npy",
            "diff t.npy t.npy",
            "copy t.npy out.npy --force",
        ):
            result_or_error(cli, *line.split())


def random_layout(rng):
    def junk():
        return rng.choice([-1, 0, 2, 1.5, 10**30, 10**400, "1", None, True, [], {}, [[1]], float("nan")])

    def count():
        return junk() if rng.random() < 0.04 else rng.randrange(3)

    parts = {
        "padding": [count() for _ in range(4)],
        "valid": [[count(), rng.randrange(2, 5)] for _ in range(rng.randrange(3))],
        "channels": rng.choice([1, 6, 6, count()]),
        "fixed_point": count(),
        "scale": rng.choice([0.5, 2, count()]),
        "zero_point": count(),
    }
    chosen = {key: junk() if rng.random() < 0.1 else parts[key] for key in rng.sample(sorted(parts), 2)}
    return {"version": 1 if rng.random() < 0.9 else junk(), **chosen}


def described_by(layout, stored):
    """What the specification says that a layout of a 3-D tensor reads."""
    part = {key: value for key, value in layout.items() if value is not None}.get
    spatial = np.moveaxis(stored, -1, 0) if part("channels") == 6 else stored
    top, right, bottom, left = part("padding", [0] * 4)
    spatial = spatial[..., top : spatial.shape[-2] - bottom, left : spatial.shape[-1] - right]
    spatial = spatial[..., *(slice(*pair) for pair in part("valid", []))]
    picked = np.moveaxis(spatial, 0, -1) if part("channels") == 6 else spatial
    return (picked - float(part("zero_point", 0))) * part("scale", 1) / 2.0 ** part("fixed_point", 0)


def test_any_stored_layout(cli, rng):
    stored = np.arange(5 * 7 * 6, dtype=np.int16).reshape(5, 7, 6)
    layouts = [random_layout(rng) for _ in range(300)]
    texts = [json.dumps(layout) for layout in layouts]
    damaged = [np.bytes_(text) for text in mutations(texts[0].encode(), 40)]
    with h5py.File("a.h5", "w") as file:
        for name, text in enumerate([*texts, *damaged, 5, [1, 2], "[" * 50_000, "9" * 5000, h5py.Empty("f")]):
            file.create_dataset(str(name), data=stored).attrs[LAYOUT_KEY] = text
        results = {int(name): None for name in file}
    results = {name: result_or_error(cli, "print", f"a.h5:{name}") for name in results}
    read = [name for name in range(len(layouts)) if results[name]]
    assert 100 < len(read) < 280
    for name in read:
        assert results[name]["values"] == described_by(layouts[name], stored).tolist(), texts[name]
    assert len(cli("inspect", "a.h5", "--json", code=None).json["tensors"]) == len(results)


VALUE_PIECES = [
    *"0019.,,x:-+ e/()*=_Gk٣²",
    *("inf", "nan", "j", "9" * 20, "9" * 400, "9" * 5000, "1e308", "0x", "gzip:", "full", "<f", "\udce9"),
]
READERS = """number real integer count positive amount scale size integers shape open_shape shape_pattern
chunks padding ranges compression precision"""


@pytest.mark.parametrize("name", [*READERS.split(), "parse_dtype"])
def test_any_option_value(rng, name):
    read = values.numbered(parse_dtype if name == "parse_dtype" else getattr(values, name))
    refused = 0
    for _ in range(1500):
        try:
            read(jumble(rng, VALUE_PIECES, 4))
        except TensorError:
            refused += 1
    assert refused > 100


OPTIONS = {
    "print t.npy": "--precision --padding --valid --channels --fixed-point --scale --zero-point",
    "inspect t.npy --stats": "--threads --memory",
    "print t.bin --raw-dtype int8 --raw-shape -1": "--raw-offset --raw-shape",
    "reduce t.npy": "--axis --init",
    "reduce t.npy --op var": "--ddof",
    "sort t.npy": "--axis --top",
    "scan t.npy": "--axis --init",
    "copy t.npy out.h5 --force": "--chunks --transpose --reshape --lock-timeout",
    "copy t.npy out.h5 --force --dtype int8": "--to-scale --to-fixed-point",
    "copy t.npy out.h5 --force --to-padding 1": "--fill",
    "concat t.npy t.npy -o out.npy --force": "--axis",
    "create out.npy --force --shape 2 --dtype int8": "--fill",
    "create out.npy --force --shape 2 --fill integers": "--low --high --seed",
    "create out.npy --force --shape 2 --fill uniform": "--low --high",
    "create out.npy --force --shape 2 --fill gaussian": "--mean --std",
    "diff t.npy other.npy": "--rtol --atol --ulp",
    "check t.npy": "--min --max --shape",
}
EXTREMES = [
    "0",
    "-1",
    "0.5",
    "1e308",
    "1e-320",
    "inf",
    "-inf",
    "nan",
    "1j",
    str(1 << 63),
    "-" + "9" * 290,
    "()",
    "0,-1",
]


@pytest.mark.parametrize("line", OPTIONS)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_extreme_option_values(cli, line, dtype):
    np.save("t.npy", tensor := np.arange(6, dtype=dtype).reshape(2, 3))
    np.save("other.npy", tensor + 1)
    tensor.tofile("t.bin")
    for option in OPTIONS[line].split():
        for value in EXTREMES:
            result_or_error(cli, *line.split(), option, value)
