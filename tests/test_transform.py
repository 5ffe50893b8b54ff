import operator
import tracemalloc

import numpy as np
import pytest

from tests.matrix import (
    NARROW,
    STORAGES,
    assert_close,
    assert_same_bits,
    cases,
    result,
    seeded,
    store,
    values,
)

ON_FLOATS = {
    "-x": lambda x, y: -x,
    "2.5 * x - y / 3": lambda x, y: 2.5 * x - y / 3,
    "x ** 2 + 1": lambda x, y: x**2 + 1,
    "x // y + x % y": lambda x, y: x // y + x % y,
    "where(x > 0, x, y)": lambda x, y: np.where(x > 0, x, y),
    "(x >= 0.1) & ~(y == 0) | isnan(x)": lambda x, y: (x >= 0.1) & ~(y == 0) | np.isnan(x),
    "clip(x, -1, y)": lambda x, y: np.clip(x, -1, y),
    "minimum(x, y) + maximum(x, 0)": lambda x, y: np.minimum(x, y) + np.maximum(x, 0),
    "sqrt(abs(x)) * exp(y) + log(x) + tanh(y)": lambda x, y: (
        np.sqrt(abs(x)) * np.exp(y) + np.log(x) + np.tanh(y)
    ),
    "round(x) + floor(y) + sign(x)": lambda x, y: np.round(x) + np.floor(y) + np.sign(x),
    "x * (2 * pi)": lambda x, y: x * (2 * np.pi),
}


@pytest.mark.parametrize("expression", ON_FLOATS)
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f2", "f4"), ("f4", "f8"), ("f8", "f8")])
def test_floats_agree_with_numpy_to_the_bit(small_blocks, expression, dtypes):
    random = seeded(expression)
    x, y = (
        values(random, shape, dtype, specials=True)
        for shape, dtype in zip([(6, 1, 9), (5, 9)], dtypes, strict=True)
    )
    np.save("x.npy", x)
    np.save("y.npy", y)
    with np.errstate(all="ignore"):
        expected = ON_FLOATS[expression](*np.broadcast_arrays(x.astype(np.result_type(x, np.float32)), y))
    actual = result(small_blocks, "transform", "x.npy", "y.npy", "--expr", expression)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("storage", STORAGES)
def test_inputs_of_any_storage(small_blocks, storage):
    for address, x, random in cases("transform", storage, ["bool", "int8", "uint8", "uint32", "int64"]):
        other, y = store(values(random, x.shape, "int16"), random.choice(STORAGES), "y")
        actual = result(small_blocks, "transform", address, other, "--expr", "-x + abs(x - y)")
        assert_same_bits(actual, -x.astype(np.int64) + abs(x.astype(np.int64) - y))


@pytest.mark.parametrize("sign", ["+", "-", "*", "//", "%", "&", "|", "<", "=="])
@pytest.mark.parametrize(
    "dtypes", [("int64", "int64"), ("uint64", "uint64"), ("int64", "uint64"), ("int8", "int64")]
)
def test_integers_are_exact_or_an_error(cli, sign, dtypes):
    names = {
        "+": "add",
        "-": "sub",
        "*": "mul",
        "//": "floordiv",
        "%": "mod",
        "&": "and_",
        "|": "or_",
        "<": "lt",
        "==": "eq",
    }
    function, limits = (
        getattr(operator, names[sign]),
        np.iinfo("uint64" if dtypes[0] == "uint64" else "int64"),
    )
    edges = [
        [
            n
            for n in (i.min, i.min + 1, -3, -1, 1, 2, 2**53 + 1, i.max - 1, i.max)
            if i.min <= n <= i.max and n
        ]
        for i in map(np.iinfo, dtypes)
    ]
    pairs = [(x, y) for x in edges[0] for y in edges[1]]
    fitting = [pair for pair in pairs if limits.min <= function(*pair) <= limits.max]

    def run(chosen, **keywords):
        for name, column, dtype in zip("xy", zip(*chosen, strict=True), dtypes, strict=True):
            np.save(f"{name}.npy", np.array(column, dtype))
        return cli.json("transform", "x.npy", "y.npy", "--expr", f"x {sign} y", **keywords)

    assert run(fitting)["values"] == [function(*pair) for pair in fitting]
    for pair in [pair for pair in pairs if pair not in fitting][::3]:
        assert (
            f"{function(*pair)} at index [1] does not fit"
            in run([fitting[0], pair], code=2)["error"]["message"]
        )


@pytest.mark.parametrize(
    ("dtype", "expression", "expected", "result_dtype"),
    [
        ("uint8", "abs(x - 5)", [2, 0], "int64"),
        ("uint64", "abs(x - 5)", [2, 0], "uint64"),
        ("uint64", "-x", [-3, -5], "int64"),
        ("int8", "x * 2**70 // 2**69", [6, 10], "int64"),
        ("int8", "x ** x", [27, 3125], "int64"),
        ("int8", "x / 2", [1.5, 2.5], "float64"),
        ("int8", "sqrt(x * x)", [3, 5], "float64"),
        ("int8", "(x > 0) + (x > 4)", [1, 2], "int64"),
        ("int8", "where(x != 3, 10 // (x - 3), -1)", [-1, 5], "int64"),
        ("int8", "clip(round(x), 4, 200)", [4, 5], "int64"),
        ("int8", "7", [7, 7], "int64"),
        ("float16", "x * 30000", [90000, 150000], "float32"),
        ("complex64", "abs(x * 1j) + imag(x)", [3, 5], "float32"),
    ],
)
def test_types(cli, dtype, expression, expected, result_dtype):
    np.save("x.npy", np.array([3, 5], dtype))
    assert_close(result(cli, "transform", "x.npy", "--expr", expression), np.array(expected, result_dtype))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats_compute_in_float32(cli, dtype):
    array = np.arange(256, dtype=np.uint8).repeat(np.dtype(dtype).itemsize).view(dtype)
    np.save("x.npy", array)
    with np.errstate(all="ignore"):
        expected = array.astype(np.float32) * 3
    actual = result(cli, "transform", "x.npy", "--view", array.dtype.name, "--expr", "x * 3")
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 // (x - 5)", "division by zero at index [1]"),
        ("x ** -1", "negative power"),
        ("x ** 10**9", "far beyond"),
        ("x > 0 & x < 9", "parentheses"),
        ("x ^ 2", "**"),
        ("x + y", "character 5"),
        ("x.shape", "not allowed"),
        ("open('f')", "not a function"),
        ("x / 2 & 1", "need integers"),
        ("abs(x, x)", "takes 1 argument"),
    ],
)
def test_refusals_point_at_the_place(cli, expression, cause):
    np.save("x.npy", np.array([3, 5]))
    message = cli.fails("transform", "x.npy", "--expr", expression, "-o", "out.npy")
    assert cause in message
    assert "^" in message.splitlines()[-1]


def test_shapes_must_broadcast(cli):
    np.save("x.npy", np.zeros((2, 3)))
    assert "(2, 3)" in cli.fails("transform", "x.npy", "x.npy[:, 0]", "--expr", "x + y")


def test_a_constant_to_a_negative_power_is_a_float(cli):
    np.save("x.npy", np.float32([256, 3]))
    assert cli.json("transform", "x.npy", "--expr", "x * 2**-8") == {
        "shape": [2],
        "dtype": "float32",
        "values": [1, 3 / 256],
    }


def test_a_deep_expression_keeps_to_the_budget(cli):
    np.save("x.npy", np.zeros(300_000))
    tracemalloc.start()
    cli(
        "transform",
        "x.npy",
        "--expr",
        "(x+1)*(" * 100 + "x+2" + ")" * 100,
        "-o",
        "y.npy",
        "--memory",
        "32M",
        "--threads",
        1,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 << 20 and (np.load("y.npy") == 2).all()
