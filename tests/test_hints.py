"""Each fault gets its hint and a command that passes, and what is no evidence gets none."""

import os
import shlex

import ml_dtypes
import numpy as np
import pytest

from tests.matrix import save_h5, seeded

# Cases for each kind of fault. Rates are measured with many more.
CASES = int(os.environ.get("TENSORCLI_REFERENCE_HINT_CASES", "4"))
SHAPES = [(400,), (24, 33), (32, 32), (5, 12, 16), (3, 16, 16), (1, 3, 10, 12), (2, 9, 8, 3)]
FLOATS, INTEGERS = ["f2", "f4", "f8"], ["i1", "u1", "i2", "i4", "i8"]


def pick(random, options):
    return options[random.integers(len(options))]


def draw(random, shape, dtype):
    if dtype in FLOATS:
        values = random.normal(size=shape) * pick(random, [0.05, 1, 30])
        return pick(random, [values, values + 1, np.maximum(values, 0)]).astype(dtype)
    return random.integers(2 if dtype == "u1" else -50, 60, shape).astype(dtype)


def long_axis(random, e, least):
    return pick(random, [axis for axis, length in enumerate(e.shape) if length >= least])


def some_order(random, e):
    order = range(e.ndim)
    while (np.diff([axis for axis in order if e.shape[axis] > 1]) > 0).all():
        order = random.permutation(e.ndim)
    return order


def transposed(random, e):
    order = some_order(random, e)
    return e.transpose(order), {}


def transposed_hidden(random, e):
    return transposed(random, e)[0].reshape(e.shape), {}


def reshaped(random, e):
    return e.reshape(pick(random, [(2, -1), (1, *e.shape), (-1, 1)])), {}


def shifted(random, e):
    axis, by = long_axis(random, e, 8), pick(random, [-3, -1, 1, 2])
    a = np.roll(e, by, axis)
    if random.random() < 0.5:
        np.moveaxis(a, axis, 0)[slice(by) if by > 0 else slice(by, None)] = 0
    return a, {"axis": axis, "by": by}


def reversed_(random, e):
    return np.flip(e, axis := long_axis(random, e, 2)), {"axis": axis}


def permuted(random, e):
    axis = long_axis(random, e, 8)
    order = random.permutation(e.shape[axis])
    return e.take(order, axis), {"axis": axis, "order": order.tolist()}


def scaled(random, e):
    factor, offset = pick(
        random, [(2, 0), (1, 7), (2, 5)] + [(0.125, 0), (-1.3, 0.7)] * (e.dtype.kind == "f")
    )
    size = float(np.abs(e).max())
    return e * factor + offset, {
        "factor": pytest.approx(factor, 0.02),
        "offset": pytest.approx(offset, abs=0.02 * size),
    }


def byte_swapped(random, e):
    return e.byteswap(), {}


def unwritten(random, e):
    a, value = e.copy(), pick(random, [0, 111, np.nan] if e.dtype.kind == "f" else [0, 111])
    a.reshape(-1)[-random.integers(e.size // 8, e.size) :] = value
    return a, {"value": "nan" if value != value else value}


def confined(random, e):
    a, axis = e.copy(), long_axis(random, e, 8)
    indexes = list(range(7, e.shape[axis], 8))
    edge = np.moveaxis(a, axis, 0)[7::8]
    edge += (random.uniform(1, 2, edge.shape) * min(30, np.abs(e).max())).astype(e.dtype)
    return a, {"axis": axis, "indexes": indexes}


def rounding(random, e):
    direction = pick(random, ["down", "up"] + ["zero"] * (e.dtype.kind == "i"))
    step = {"down": -1, "up": 1, "zero": -np.sign(e)}[direction]
    return (e + step * (random.random(e.shape) < 0.5)).astype(e.dtype), {"direction": direction}


def wrapped(random, e):
    info = np.iinfo(e.dtype)
    sums = np.rint(
        (info.min + info.max) / 2 + random.normal(size=e.shape) * (info.max - info.min) * 0.3
    ).astype("i8")
    e[...] = sums.clip(info.min, info.max)
    return sums.astype(e.dtype), {}


def precision(random, e):
    name = pick(random, ["bfloat16", "float16", "tf32"])
    if name != "tf32":
        return e.astype(getattr(ml_dtypes, name, name)).astype(e.dtype), {"dtype": name}
    # Within float16's range the two round alike.
    e *= 1e6
    return ((e.astype("f4").view("u4") + 0x1000) & 0xFFFFE000).view("f4").astype(e.dtype), {"dtype": name}


# The fault, its hint, its types, the fewest axes it needs, and how large noise may be beside it.
FAULTS = [
    (transposed, "transposed", FLOATS + INTEGERS, 2, 1e-3),
    (transposed_hidden, "transposed", FLOATS + INTEGERS, 2, 1e-3),
    (reshaped, "reshaped", FLOATS + INTEGERS, 1, 1e-3),
    (shifted, "shifted", FLOATS + INTEGERS, 1, 1e-3),
    (reversed_, "reversed", FLOATS + INTEGERS, 1, 1e-3),
    (permuted, "permuted", FLOATS + INTEGERS, 2, 1e-3),
    (scaled, "scaled", FLOATS + INTEGERS, 1, 1e-3),
    (byte_swapped, "byte-swapped", FLOATS + INTEGERS[2:], 1, 1e-3),
    (unwritten, "unwritten", FLOATS + INTEGERS, 1, 1e-3),
    (confined, "confined", FLOATS + INTEGERS, 1, 1e-3),
    (rounding, "rounding", INTEGERS, 1, 0),
    (wrapped, "wrapped", INTEGERS[:4], 1, 0),
    (precision, "precision", FLOATS[1:], 1, 1e-6),
]


def hints(cli, actual, expected, *words, code=1):
    np.save("a.npy", actual)
    np.save("e.npy", expected)
    return cli.json("diff", "a.npy", "e.npy", *words, code=code)["tensors"][0]["hints"]


def confirm(cli, hint):
    data = b""
    for command in hint["command"].split(" | "):
        data = cli(*shlex.split(command)[1:], stdin=data).data


def with_noise(random, a, level):
    """The values a little off, and a tolerance that allows as much."""
    size = float(np.abs(a[np.isfinite(a)]).max())
    noisy = (a * (1 + level * random.uniform(-1, 1, a.shape))).astype(a.dtype)
    rules = [["--rtol", 4 * level, "--atol", level * size / 100], ["--max-rel-l2", 3 * level]]
    return noisy, pick(random, rules + [["--min-cosine", 1 - (3 * level) ** 2 / 2]] * (level > 1e-4))


@pytest.mark.parametrize("number", range(CASES))
@pytest.mark.parametrize(
    ("fault", "kind", "dtypes", "rank", "level"), FAULTS, ids=[row[0].__name__ for row in FAULTS]
)
def test_a_planted_fault_gets_its_hint(cli, fault, kind, dtypes, rank, level, number):
    random, is_noisy = seeded(f"{fault.__name__} {number}"), level and number % 2
    dtype = pick(random, [each for each in dtypes if each in FLOATS] if is_noisy else dtypes)
    expected, words = draw(random, pick(random, [shape for shape in SHAPES if len(shape) >= rank]), dtype), []
    actual, facts = fault(random, expected)
    if is_noisy and fault is byte_swapped:
        actual, words = with_noise(random, expected, level)
        actual = actual.byteswap()
    elif is_noisy and fault is unwritten:
        noisy, words = with_noise(random, expected, level)
        actual = np.where(actual == expected, noisy, actual)
    elif is_noisy:
        actual, words = with_noise(random, actual, level)
    if fault is scaled and "--min-cosine" in words:
        # A cosine does not see a factor.
        words = ["--max-rel-l2", 3 * level]
    found = hints(cli, actual, expected, *words)
    assert [hint["kind"] for hint in found][:1] == [kind], (words, dtype, expected.shape, facts)
    assert {key: found[0][key] for key in facts} == facts
    if kind == "transposed":
        lined_up = actual.reshape(found[0].get("shape", actual.shape)).transpose(found[0]["axes"])
        np.testing.assert_allclose(lined_up, expected, 4 * level, 1e-6)
    assert found[0]["command"] or kind in ("permuted", "unwritten", "wrapped") or fault is precision
    for hint in filter(lambda hint: hint["command"], found):
        confirm(cli, hint)


def no_evidence(random):
    """Two tensors that are unrelated, or that differ by noise alone; and a tolerance."""
    shape = pick(random, [*SHAPES, (2,), (5,), (2, 3), (3, 3), (4, 4), (2, 2, 2), (9,), (6, 6)])
    dtype = pick(random, FLOATS + FLOATS + INTEGERS)
    ramp = np.arange(np.prod(shape)).reshape(shape) % 100
    uneven = draw(random, shape, "f4") * 10 ** random.uniform(-1, 1, shape[-1])
    plain, sparse = draw(random, shape, dtype), random.random(shape) < 0.1
    e = pick(
        random, [plain, plain, ramp, np.ones(shape), sparse, plain * sparse, uneven * (dtype in FLOATS)]
    ).astype(dtype)
    size = float(np.abs(e).max()) or 1.0
    if random.random() < 0.4:
        return pick(random, [draw(random, shape, dtype), random.integers(0, 2, shape).astype(dtype)]), e, []
    if dtype in INTEGERS:
        return (
            (e + random.integers(-1, 2, shape) * (random.random(shape) < pick(random, [0.05, 1]))).astype(
                dtype
            ),
            e,
            [],
        )
    level = pick(random, [3e-3, 0.02, 0.3])
    a = e + level * random.normal(size=shape) * pick(random, [size, e, size * sparse])
    rules = [
        [],
        ["--rtol", level],
        ["--rtol", 2.5 * level],
        ["--atol", level * size],
        ["--atol", 2.5 * level * size],
    ]
    return a.astype(dtype), e, pick(random, [*rules, ["--max-rel-l2", level / 2], ["--ulp", 2]])


@pytest.mark.parametrize("number", range(CASES))
def test_noise_and_unrelated_tensors_get_none(cli, number):
    random, given, failing = seeded(f"noise {number}"), [], 0
    while failing < 10:
        actual, expected, words = no_evidence(random)
        np.save("a.npy", actual)
        np.save("e.npy", expected)
        (found,) = cli.json("diff", "a.npy", "e.npy", *words, code=None)["tensors"]
        failing += found["status"] == "different"
        given += [
            (hint["detail"], words, actual.shape, actual.dtype, actual.flat[:9], expected.flat[:9])
            for hint in found["hints"]
        ]
    assert not given


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.zeros((4, 6)), np.zeros((6, 4))),
        (np.ones(40), np.full(40, 2.0)),
        (np.eye(30)[3], np.eye(30)[4]),
        ([[1, 3], [2, 4]], [[1, 2], [3, 4]]),
        (np.arange(1.0, 30), np.zeros(29)),
    ],
)
def test_constant_sparse_and_tiny_tensors_are_no_evidence(cli, actual, expected):
    assert hints(cli, actual, expected) == []


@pytest.mark.parametrize(
    "fault", [transposed_hidden, shifted, reversed_, permuted, scaled, unwritten, confined]
)
def test_a_large_tensor_is_tested_on_a_sample(cli, fault):
    random = seeded(fault.__name__)
    expected = random.normal(size=(16, 96, 100)).astype("f4")
    actual, facts = fault(random, expected)
    (hint, *_) = hints(cli, actual, expected, "--memory", "8M")
    assert fault.__name__.startswith(hint["kind"]) and {key: hint[key] for key in facts} == facts
    assert hint["sampled"] == ("sample" in hint["detail"]) == (fault is not confined)


def test_commands_keep_what_describes_and_selects_each_side(cli):
    expected = seeded().integers(-99, 99, (2, 1, 6, 7, 3)).astype("i2")
    save_h5("my e.h5", t=np.pad(expected, [(0, 0)] * 3 + [(1, 1)] * 2))
    described = ["my e.h5:t[1]", "--padding", "2=1", "--raw-dtype", "1=i2", "--raw-shape", "1=1,6,7,3"]
    right = expected[1]
    for actual, kind, part in (
        (
            right.transpose(0, 3, 1, 2),
            "transposed",
            "--raw-shape 1=1,3,6,7 --padding 2=1,1,1,1 --transpose 0,2,3,1",
        ),
        (right.byteswap(), "byte-swapped", "1=>i2"),
        (right[..., ::-1], "reversed", "2::-1"),
        (right * 3, "scaled", "x * 3.0"),
    ):
        np.ascontiguousarray(actual).tofile("out.bin")
        hint = cli.json("diff", "out.bin", *described, code=1)["tensors"][0]["hints"][0]
        assert hint["kind"] == kind and all(word in hint["command"] for word in part.split())
        confirm(cli, hint)


def test_a_wrong_transpose_is_put_right(cli):
    expected = seeded().normal(size=(3, 4, 5))
    (hint,) = hints(cli, expected.transpose(2, 0, 1), expected, "--transpose", "1,0,2")
    assert hint["axes"] == [1, 2, 0]
    confirm(cli, hint)


def test_swapped_colours_and_quantized_rounding(cli):
    image = seeded().integers(0, 200, (8, 9, 3)).astype("u1")
    assert [hint.get("order") for hint in hints(cli, image[..., ::-1], image)] == [None, [2, 1, 0]]
    (hint,) = hints(cli, image + (image % 2), image, "--scale", "0.1", "--zero-point", 3)
    assert hint["direction"] == "up"
    confirm(cli, hint)


def test_only_the_first_failures_are_explained_and_never_the_verdict(cli):
    values = seeded().normal(size=(7, 20))
    np.savez("a.npz", *(2 * values))
    np.savez("e.npz", *values)
    found = cli.json("diff", "a.npz", "e.npz", code=1)["tensors"]
    assert [each["hints"] and each["hints"][0]["factor"] for each in found] == [2] * 5 + [None] * 2
    assert "not for 2 later ones" in cli("diff", "a.npz", "e.npz", code=1).out
    assert "EXPECTED times" not in cli("diff", "a.npz", "e.npz", "--no-hints", code=1).out


@pytest.mark.parametrize(
    ("actual", "expected", "rule"),
    [
        ("module.fc.w module.fc.b", "fc.w fc.b", r"s/^module\.//"),
        ("fc.w fc.b head", "model.fc.w model.fc.b head", r"s/^model\.//"),
        ("bert.fc.w bert.fc.b", "net/fc.w net/fc.b", r"s|^bert\.|net/|"),
        ("a/b/w a/b/v", "a.b.w a.b.v", "s|/|.|g"),
        ("m.m.w m.m.b", "m.w m.b", r"1=s/^m\.//"),
        ("fc1.w", "fc2.w", None),
        ("a.w a.b", "c.x c.y", None),
    ],
)
def test_names_that_a_rename_would_pair(cli, actual, expected, rule):
    for path, names in (("a.npz", actual), ("e.npz", expected)):
        np.savez(path, **{name: np.ones(at + 1) for at, name in enumerate(names.split())})
    found = cli.json("diff", "a.npz", "e.npz", code=1)["hints"]
    assert [(hint["kind"], hint["rule"]) for hint in found] == [("renamed", rule)] * bool(rule)
    if rule:
        assert f"--rename {shlex.quote(rule)}" in cli("diff", "a.npz", "e.npz", code=1).out
        cli("diff", "a.npz", "e.npz", "--rename", rule)


def test_no_rename_is_offered_for_tensors_that_do_not_fit(cli):
    np.savez("a.npz", **{"x.w": np.ones(2), "x.b": np.ones(3)})
    np.savez("e.npz", w=np.ones(5), b=np.ones(6))
    assert cli.json("diff", "a.npz", "e.npz", code=1)["hints"] == []


def test_the_tensor_at_the_leap_is_explained_however_late(cli):
    random = seeded()
    values = random.normal(size=(9, 20))
    np.savez("a.npz", *(values[:8] + 1e-5 * random.normal(size=(8, 20))), -values[8])
    np.savez("e.npz", *values)
    report = cli("diff", "a.npz", "e.npz", "--table", code=1).out
    assert "FAIL arr_8: 20 of 20" in report and "EXPECTED times -1" in report and "3 later ones" in report


def test_any_types_and_values_are_safe_to_examine(cli):
    random, numbers = (
        seeded(),
        [0, 1, -1, 3, 127, 255, 1e-310, 1e-40, 6e4, 1e38, 1.7e308, -1.7e308, np.inf, np.nan],
    )
    dtypes = [*FLOATS, *INTEGERS, "u8", "?", "c8", "g", ">f4"]
    faults = [lambda x: x, np.flip, lambda x: np.roll(x, 1), lambda x: x * 2, np.zeros_like, np.transpose]
    faults.append(lambda x: random.permutation(x.ravel()).reshape(x.shape))
    rules = [
        [],
        ["--ulp", 1],
        ["--rtol", 0.1],
        ["--max-rel-l2", 0.01],
        ["--min-cosine", 0.99],
        ["--no-equal-nan"],
    ]
    for _ in range(8 * CASES):
        values = random.choice(random.choice(numbers, 5), pick(random, [(7,), (6, 9), (3, 3, 8)]))
        types = [pick(random, dtypes)] * 2 if random.random() < 0.6 else random.choice(dtypes, 2)
        with np.errstate(all="ignore"):
            np.save("a.npy", pick(random, faults)(values).astype(types[0]))
            np.save("e.npy", values.astype(types[1]))
        words = ["diff", "a.npy", "e.npy", "--any-dtype", "--table", *pick(random, rules)]
        assert cli(*words, code=None).code == (not cli.json(*words, "--no-hints", code=None)["ok"])
