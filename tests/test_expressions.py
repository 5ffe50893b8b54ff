"""What goes beyond one element at a time: reductions, products, rearrangements and steps."""

import io
import math
import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import xarray as xr

from tests.conftest import Cli
from tests.matrix import NARROW, STORAGES, assert_close, assert_same_bits, result, seeded, store, values
from tests.random_expressions import erf, log_softmax, random_expression

pytest_plugins = ["tests.engine_rigs"]
SHAPES = [(5, 7), (7, 5), (7,), (3, 5, 7), (5, 1), (7, 7), (2, 1, 7, 3), (20, 5)]


def computed(cli, expression, *arrays, options=()):
    for name, array in zip("xyz", arrays, strict=False):
        np.save(f"{name}.npy", array)
    return result(
        cli, "transform", *(f"{name}.npy" for name in "xyz"[: len(arrays)]), "-e", expression, *options
    )


def check_random_expressions(cli, key, count):
    for turn in range(count):
        random, inputs, addresses = seeded(key, turn), {}, []
        for name in "xyz":
            array = values(
                random, SHAPES[random.integers(len(SHAPES))], random.choice(["f8", "f8", "i1", "u2"])
            )
            address, inputs[name] = store(array, random.choice(STORAGES), f"{name}{turn}")
            addresses.append(address)
        text, expected = random_expression(random, inputs)
        lets = [f"--let={name}={address}" for name, address in zip("yz", addresses[1:], strict=True)]
        if not re.search(r"[@[]|sum|max\(|min\(|mean|var|norm|\.T|transpose|reshape", text):
            # If it goes element by element throughout, it takes the shape of all its inputs.
            continue
        actual = result(cli, "transform", addresses[0], *lets, "-e", text)
        assert (actual.shape, actual.dtype.kind == "f") == (expected.shape, expected.dtype.kind == "f"), text
        np.testing.assert_allclose(actual, expected, 1e-8, 1e-8, err_msg=text)


@pytest.mark.parametrize("memory", ["8K", "64K"])
def test_random_expressions_agree_with_numpy(memory):
    check_random_expressions(Cli("--memory", memory, "--threads", "2"), memory, 50)


def test_random_expressions_on_other_engines(other_engine):
    check_random_expressions(Cli("--memory", "32K", *other_engine), other_engine[1], 12)


@pytest.mark.parametrize(
    "op",
    ["sum", "prod", "mean", "var", "std", "min", "max", "absmax", "norm", "argmin", "argmax", "any", "all"],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_reductions_are_those_of_reduce(small_blocks, op, dtype):
    x = values(seeded(op), (9, 11), dtype, specials=True)
    for axis in (0, 1):
        actual = computed(small_blocks, f"{op}(x, axis={axis})", x)
        assert_same_bits(actual, result(small_blocks, "reduce", "x.npy", "--op", op, "--axis", axis))


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_is_stable(cli, small_blocks, axis):
    x = np.float32(seeded().normal(0, 3, (6, 40)) + 1e4)
    x[0, :3] = -np.inf
    logs = log_softmax(x.astype(float), axis)
    for runner in (cli, small_blocks):
        assert_close(computed(runner, f"softmax(x, {axis})", x), np.float32(np.exp(logs)), 1e-6)
        assert_close(computed(runner, f"log_softmax(x, {axis})", x), np.float32(logs), 1e-6)
        assert_close(
            computed(runner, f"logsumexp(x, {axis})", x), np.logaddexp.reduce(x.astype(float), axis), 1e-9
        )


def test_a_divergence_of_close_logits_is_not_lost_in_rounding(cli):
    y = np.float32(seeded().normal(0, 5, (4, 500)))
    x = y + np.float32(seeded(1).normal(0, 1e-4, y.shape))
    ours, theirs = (log_softmax(each.astype(float), -1) for each in (x, y))
    actual = computed(cli, "p = softmax(y); sum(p * log(p / softmax(x)), -1)", x, y)
    np.testing.assert_allclose(actual, (np.exp(theirs) * (theirs - ours)).sum(-1), 1e-5)


def test_a_step_is_not_overwritten_while_another_needs_it(cli):
    x = seeded().normal(size=(3, 300))
    actual = computed(cli, "a = x + 1; b = real(a); c = cast(a, 'f64'); (a * 2) + b * c + softmax(a) + x", x)
    assert_close(actual, 2 * (x + 1) + (x + 1) ** 2 + np.exp(log_softmax(x, -1)) + x)


@pytest.mark.parametrize(
    "expression",
    [
        "(x - y) / y * z + z",
        "z * (2 * x + y) - 3 + y - z + 1 + y + z",
        "y - x / z",
        "a = x + 1; b = a - y; c = a * 2; b * c + b",
    ],
)
def test_float32_meets_rows_and_columns_in_float64(cli, expression):
    x, y, z = (
        values(seeded(at), *each)
        for at, each in enumerate([((2, 3, 1100), "f4"), ((3, 1), "f8"), ((1100,), "f8")])
    )
    x[0, 0, :2], z[z == 0] = (np.inf, np.nan), 1
    names, (*steps, last) = {"x": x, "y": y, "z": z}, expression.split("; ")
    exec("; ".join(steps), names)
    expected = eval(last, names)
    np.testing.assert_array_equal(computed(cli, expression, x, y, z), expected)
    rounded = computed(cli, expression, x[1], y, z, options=["--keep-dtypes"])
    assert_same_bits(rounded, np.float32(expected[1]))


def test_a_layer_norm_is_accurate_and_never_overflows_in_silence(cli):
    x = np.float32(seeded().normal(1e4, 1, (5, 1500)))
    x[1, 0] = 1e9
    norm, wide = "(x - mean(x, -1, True)) / std(x, -1, True)", x.astype(float)
    expected = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    np.testing.assert_allclose(computed(cli, norm, x), expected, 1e-12, 1e-11)
    words = "transform", "x.npy", "-e", f"{norm} * 1e4", "--dtype", "f16"
    assert "at index [1, 0] does not fit float16" in cli.fails(*words)
    assert result(cli, *words, "--saturate")[1, 0] == 65504


def test_logsumexp_of_infinities_and_of_nothing(cli):
    x = np.array([[-np.inf, -np.inf], [np.inf, 1], [np.nan, 1]])
    assert_close(computed(cli, "logsumexp(x)", x), np.array([-np.inf, np.inf, np.nan]))
    assert_close(computed(cli, "logsumexp(x[:, :0])", x), np.full(3, -np.inf))
    assert computed(cli, "softmax(x[:, :0])", x).shape == (3, 0)


def test_erf_is_right_to_the_last_digits(cli):
    x = np.concatenate(
        [np.linspace(-7, 7, 20_001), 10.0 ** np.arange(-300, 0), [np.inf, -np.inf, np.nan, -0.0]]
    )
    actual = computed(cli, "erf(x)", x)
    np.testing.assert_allclose(actual, erf(x), 5e-16, 0)
    assert np.signbit(actual[-1])


def test_a_product_is_summed_in_float64(small_blocks):
    x = np.float32([[1e8, *[1] * 99, -1e8]])
    assert_same_bits(computed(small_blocks, "x @ y", x, np.ones(101, "f2")), np.array([99.0]))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64", "bool"])
def test_a_product_of_integers_is_exact(small_blocks, dtype):
    random, top = seeded(dtype), {"int32": 2**28, "bool": 2}.get(dtype, 2**55)
    x = random.integers(-top if dtype[0] == "i" else 0, top, (3, 40)).astype(dtype)
    y = random.integers(0, 2**28 if dtype == "int32" else 4, (40, 30)).astype("u4")
    assert computed(small_blocks, "x @ y", x, y).tolist() == (x.astype(object) @ y.astype(object)).tolist()


def test_integer_terms_may_exceed_64_bits_but_not_the_result(cli):
    x, y = np.array([2**62, -(2**62), 3]), np.array([2**62 + 1, 2**62, 1])
    assert computed(cli, "x @ y", x, y) == 2**62 + 3
    assert "does not fit int64" in cli.fails("transform", "x.npy", "-e", "x @ x", "--saturate")


@pytest.mark.parametrize(
    ("expression", "judge"),
    [
        ("x @ conj(x).T", lambda x: x @ x.conj().T),
        ("x[:, :0] @ x.T[:0]", lambda x: x[:, :0] @ x.T[:0]),
        ("x[:0] @ x.T", lambda x: x[:0] @ x.T),
        ("einsum('...j,kj', x, x)", lambda x: np.einsum("...j,kj", x, x)),
        ("einsum('ij,ij->i', x, x[:, :1])", lambda x: (x * x[:, :1]).sum(1)),
        ("einsum('ii', x[:, :6])", lambda x: np.trace(x)),
    ],
)
def test_odd_products(small_blocks, expression, judge):
    x = values(seeded(), (6, 30), "c16")
    assert_close(computed(small_blocks, expression, x), judge(x))


def test_a_long_einsum_takes_the_cheap_order(cli):
    """From left to right it would start with a million by a million values, which is refused."""
    x = seeded().normal(size=1_000_000)
    assert_close(computed(cli, "einsum('i,j,j->i', x, x, x)", x), x * (x @ x))


def check_conv(cli, key, count):
    torch = pytest.importorskip("torch")
    for turn in range(count):
        random = seeded(key, turn)
        rank, groups = turn % 3 + 1, int(random.integers(1, 3))
        stride, padding, dilation, taps = (
            tuple(random.integers(*limits, rank).tolist()) for limits in ((1, 4), (0, 3), (1, 3), (1, 4))
        )
        if turn % 4 == 3:
            stride, padding = 1, str(random.choice(["same", "valid"]))
        dtype = "i2" if turn % 5 == 0 else "f4"
        x = values(random, (2, 2 * groups, *random.integers(5, 7, rank))[turn % 2 :], dtype)
        w = values(random, (2 * groups, 2, *taps), dtype)
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        judge = getattr(torch.nn.functional, f"conv{rank}d")
        expected = judge(torch.tensor(x).double(), torch.tensor(w).double(), **options).numpy()
        actual = computed(cli, f"conv(x, y, {', '.join(f'{k}={v!r}' for k, v in options.items())})", x, w)
        assert_close(actual, expected.astype("i8" if dtype == "i2" else "f8"))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("memory", ["32K", "1G"])
def test_conv_agrees_with_torch(memory):
    check_conv(Cli("--memory", memory), memory, 12)


def test_conv_on_other_engines(other_engine):
    check_conv(Cli("--memory", "64K", *other_engine), "engines", 3)


def test_a_blocked_layout_is_undone_and_keeps_its_type(small_blocks):
    x = values(seeded(), (2, 16, 3, 5), "i1")
    blocked = x.reshape(2, 2, 8, 3, 5).transpose(0, 1, 3, 4, 2).reshape(-1)
    expression = "reshape(transpose(reshape(x, 2, 2, 3, 5, 8), 0, 1, 4, 2, 3), (2, -1, 3, 5))"
    assert_same_bits(computed(small_blocks, expression, blocked), x)


def test_shifts_are_exact(cli):
    x = np.array([-5, 0, 2**62 + 1])
    assert computed(cli, "(x << 70) >> y", x, np.array([71, 0, 70])).tolist() == [-3, 0, 2**62 + 1]


@pytest.mark.parametrize("dtype", ["bf16", "e4m3", "f16", "int8"])
def test_cast_rounds_as_dtype_does(cli, dtype):
    np.save("x.npy", np.append(seeded().normal(0, 30, 200), 1 + 2.0**-8 + 2.0**-40))
    converted = cli("copy", "x.npy", "-", "--dtype", dtype).data
    assert cli("transform", "x.npy", "-e", f"cast(x, '{dtype}')", "-o", "-").data == converted
    doubled = cli("transform", "-", "-e", "2 * x", "-o", "-", stdin=converted).data
    assert cli("transform", "x.npy", "-e", f"2 * cast(x, '{dtype}')", "-o", "-").data == doubled


def test_cast_refuses_or_saturates(cli):
    actual = computed(cli, "cast(x, 'int8') + 1000", np.array([1.9, 300]), options=["--saturate"])
    assert actual.tolist() == [1001, 1127]
    message = cli.fails("transform", "x.npy", "-e", "1 + cast(x, 'int8')")
    assert "300.0 at index [1] does not fit int8, at character 5" in message


@pytest.mark.parametrize("dtype", NARROW)
def test_a_pipe_keeps_the_dtype_and_numpy_loads_it(cli, dtype):
    np.save("x.npy", x := np.float32([1.5, -3]))
    piped = cli("transform", "x.npy", "-e", "x", "--dtype", np.dtype(dtype).name, "-o", "-")
    assert not piped.err
    assert cli.json("print", "-", stdin=piped.data) | {"name": ""} == cli.json(
        "print", "-", "--view", np.dtype(dtype).name, stdin=piped.data
    ) | {"name": ""}
    assert cli.json("reduce", "-", "--op", "min", stdin=piped.data)["dtype"] == np.dtype(dtype).name
    assert_same_bits(np.load(io.BytesIO(piped.data)).view(dtype), x.astype(dtype))


def test_a_type_in_a_header_must_fit_its_bytes(cli):
    np.save("x.npy", np.zeros(2, ml_dtypes.bfloat16))
    stream = cli("copy", "x.npy", "-", "--view", "bf16").data.replace(b"|V2", b"<i2")
    assert cli.json("reduce", "-", "--op", "min", stdin=stream)["dtype"] == "int16"


@pytest.fixture
def field():
    """In field.nc with gaps, and in turned.nc with its axes swapped and its latitudes reversed."""
    array = seeded().normal(280, 5, (4, 3, 5))
    array[0, 0, 1] = array[:, 2, 2] = np.nan
    coordinates = {"lat": [-10.0, 0, 10], "time": np.arange(4.0), "lon": np.arange(5.0)}
    t = xr.DataArray(array, coordinates, ("time", "lat", "lon"), "t")
    t.to_netcdf("field.nc", encoding={"t": {"_FillValue": -999.0}})
    t.transpose("lon", "time", "lat")[..., ::-1].to_netcdf("turned.nc")
    return t


@pytest.mark.parametrize(
    ("expression", "judge"),
    [
        ("x - mean(x, 'time')", lambda t: t - t.mean("time")),
        ("x / std(y, 'lat', keepdims=True)", lambda t: t / t.std("lat")),
        ("sum(-x, 'time')", lambda t: -t.sum("time", min_count=1)),
        ("max(x * y, ('lon', 'time'))", lambda t: (t * t).max(["lon", "time"])),
        ("softmax(x - 280, 'time')", lambda t: np.exp(t - 280) / np.exp(t - 280).sum("time")),
        ("transpose(x, 'lon', 'time', 'lat') - y", lambda t: 0 * t.transpose("lon", "time", "lat")),
        ("einsum('abc,cab->bc', x, y)", lambda t: xr.dot(t, t, dim="time")),
        ("x[1].T @ y[0, 1]", lambda t: xr.dot(t[1], t[1, :, 0].drop_vars("lon"), dim="lat")),
    ],
)
def test_named_axes_and_missing_values_go_as_in_xarray(cli, field, expression, judge):
    cli("transform", "field.nc", "turned.nc", "-e", expression, "-o", "out.nc")
    expected = judge(field).reset_coords(drop=True)
    xr.testing.assert_allclose(xr.load_dataset("out.nc")["t"].reset_coords(drop=True), expected)
    stats = cli.json("inspect", "out.nc:t", "--stats")["tensors"][0]["stats"]
    assert stats["missing"] == np.isnan(expected).sum()


def test_positions_in_a_later_input_are_those_of_the_first(cli, field):
    words = "transform", "field.nc:t", "turned.nc:t", "-e"
    assert not result(cli, *words, "argmax(y, 'lat') - argmax(x, 'lat')").any()
    assert_close(result(cli, *words, "y[..., 0].T"), field[:, 0].values)
    assert_close(result(cli, *words, "y[..., 0].T", "--by-position"), field[:, -1].values)


@pytest.mark.parametrize(
    ("expression", "judge"),
    [
        ("mean(x + y, 'time')", lambda t: 2 * t.mean("time")),
        ("x[1]", lambda t: t[1].drop_vars("time")),
        ("mean(y, 'time').T", lambda t: t.mean("time")),
    ],
)
def test_what_is_copied_keeps_its_coordinates(cli, field, expression, judge):
    xr.Dataset({"t": field, "u": field.fillna(0)}).to_netcdf("both.nc")
    cli("transform", "both.nc", "turned.nc:t", "--only", "t", "-e", expression, "-o", "out.nc")
    xr.testing.assert_allclose(
        xr.load_dataset("out.nc"), xr.Dataset({"t": judge(field), "u": field.fillna(0)})
    )


def test_a_result_must_fit_the_coordinates_of_what_is_copied(cli, field):
    xr.Dataset({"t": field, "u": field}).to_netcdf("both.nc")
    field.assign_coords(lat=[1.0, 2, 3]).to_netcdf("moved.nc")
    words = "transform", "both.nc", "moved.nc:t", "--only", "t", "-o", "out.nc", "-e"
    assert "changes the axis time" in cli.fails(*words, "mean(x, 'time', keepdims=True)")
    assert "lat[0] is 1" in cli.fails(*words, "mean(y, 'time')")


@pytest.mark.parametrize(
    ("expression", "units"), [("mean(x[1:].T, 'time')", "K"), ("var(x, 0)", None), ("max(x * x, 0)", None)]
)
def test_units_stay_where_they_hold(cli, field, expression, units):
    field.assign_attrs(units="K").to_netcdf("kelvin.nc")
    cli("transform", "kelvin.nc", "-e", expression, "-o", "out.nc")
    assert xr.load_dataset("out.nc")["t"].attrs.get("units") == units


def test_groups_meet_before_any_step(cli, field):
    field = field.assign_coords(time=np.array(["2001-01", "2001-02", "2002-01", "2002-02"], "M8[ns]"))
    field.to_netcdf("days.nc", encoding={"t": {"_FillValue": -999.0}})
    (means := field.groupby("time.month").mean())[::-1, ::-1].to_netcdf("means.nc")
    words = "transform", "days.nc", "--let", "m=means.nc:{name}", "--group-by", "time.month"
    cli(*words, "-e", "absmax(x - m, 'time')", "-o", "out.nc")
    xr.testing.assert_allclose(
        xr.load_dataset("out.nc")["t"], abs(field.groupby("time.month") - means).max("time")
    )


def test_a_comment_ends_with_its_line(cli):
    assert computed(cli, "p = x  # it's the input\n + 1;\n2 * p", np.array(3)) == 8
    assert "semicolon" in cli.fails("transform", "x.npy", "-e", "p = x + 1\np * p")


def test_a_nan_that_is_not_missing_spreads(cli, field):
    for expression in ("sum(sqrt(-x))", "sum(-sqrt(-x))", "sum(-(x[1] @ sqrt(-x[1, 0])))"):
        assert math.isnan(float(cli("transform", "field.nc:t", "-e", expression).out))


def test_an_index_keeps_its_coordinates(cli, field):
    cli("transform", "field.nc:t", "-e", "2 * x[1:, ::-1]", "-o", "out.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc")["t"], 2 * field[1:, ::-1])
    differences = "transform", "field.nc:t", "-e", "x[1:] - x[:-1]"
    assert "--by-position" in cli.fails(*differences)
    assert_close(result(cli, *differences, "--by-position"), np.diff(field, axis=0))
    assert "--isel" in cli.fails("transform", "field.nc", "-e", "x[1:]", "-o", "cut.nc")
    assert "the axis lon with the axis lat" in cli.fails(
        "transform", "field.nc:t", "-e", "x[0, :, :3] @ x[0]"
    )


@pytest.mark.parametrize(
    ("expression", "cause", "marked"),
    [
        ("1 + x @ x", "3 columns, and the right 2 rows", "x @ x"),
        ("1 + (x - sum(x, -1))", "(2, 3) and (2,) do not broadcast", "x - sum(x, -1)"),
        ("1 + sum(x, 2)", "axis 2 is out of range", "sum(x, 2)"),
        ("sum(x, 'time')", "no axis called 'time'", "sum(x, 'time')"),
        ("sum(x, time)", 'in quotes: "time"', "time"),
        ("sum(x, dim=0)", "sum(x, axis=None, keepdims=False)", "dim=0"),
        ("max(x, 0.5)", "use maximum(x, y)", "0.5"),
        ("x[5]", "out of range", "x[5]"),
        ("x[x > 0]", "an index cannot be this", "x > 0"),
        ("reshape(x, 4, -1)", "cannot become (4, -1)", "reshape(x, 4, -1)"),
        ("transpose(x, 0)", "given 1 axes", "transpose(x, 0)"),
        ("einsum('ij,j', x)", "do not fit (2, 3)", "einsum('ij,j', x)"),
        ("einsum('ij,jk', x, x)", "length 3 meets one of 2", "einsum('ij,jk', x, x)"),
        ("conv(x, x)", "spatial axes", "conv(x, x)"),
        ("conv(x, x[None], stride=0)", "stride cannot be 0", "conv(x, x[None], stride=0)"),
        ("conv(x, x[None], groups=2)", "do not fit groups=2", "conv(x, x[None], groups=2)"),
        ("conv(x, x[None], dilation=2)", "larger than", "conv(x, x[None], dilation=2)"),
        ("cast(x, 'f24')", "not a dtype", "'f24'"),
        ("x / 2 << 1", "need integers", "x / 2 << 1"),
        ("x << -1", "negative count", "x << -1"),
        ("a = b; b = x", "not an input", "b"),
        ("x + 1; x", "has no name", "x + 1"),
        ("import os; x", "not allowed", "import os"),
    ],
)
def test_faults_are_marked_in_the_text(cli, expression, cause, marked):
    np.save("x.npy", np.ones((2, 3), int))
    message = cli.fails("transform", "x.npy", "-e", expression, "-o", "out.npy")
    text, marks = message.splitlines()[-2:]
    assert cause in " ".join(message.split()) and text[marks.index("^") : len(marks)] == marked


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("x" + ".T" * 41, "too deep"),
        ("x = softmax(x);" * 21, "too deep"),
        ("(" * 300 + "x" + ")" * 300, "nested"),
        ("-" * 4000 + "x", "nested"),
        ("sum(x[:, None] * x)", "1.00e+12 values"),
        ("sum(x[:, None] @ x[None])", "1.00e+12 values"),
        ("einsum('i,j,k->ijk', x, x, x)", "values"),
        ("a = x[:300000]; b = a[:, None] + a; b @ b", "multiplications"),
        ("conv(x[None, None], x[None, None, None, :1], padding=1000000)", "values"),
        ("x = x * x;" * 30, "bits"),
    ],
)
def test_what_could_never_finish_is_refused(cli, expression, cause):
    np.save("x.npy", np.ones(1_000_000, "i1"))
    assert cause in cli.fails("transform", "x.npy", f"--expr={expression}")


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("x + x.T", 38),
        ("x @ x / sum(x)", 38),
        ("softmax(x, 0)", 20),
        ("where(x > 0, x, x + 1 // (x > 0))", 60),
    ],
)
def test_steps_that_use_the_last_one_twice_do_not_double_the_work(small_blocks, step, count):
    x = expected = seeded().random((5, 5))
    names = {"sum": np.sum, "where": lambda *a: a[1], "softmax": lambda a, axis: np.exp(log_softmax(a, axis))}
    for _ in range(count):
        expected = eval(step, names, {"x": expected})
    assert_close(computed(small_blocks, f"x = {step};" * count, x), expected)


@pytest.mark.parametrize(
    ("expression", "judge"),
    [
        ("softmax(x)", lambda x: np.exp(log_softmax(x, -1))),
        ("softmax(x, 0)", lambda x: np.exp(log_softmax(x, 0))),
        ("softmax(x)[:, 7]", lambda x: np.exp(log_softmax(x, -1))[:, 7]),
        ("x / absmax(x)", lambda x: x / abs(x).max()),
        ("x @ x[:512].T", lambda x: x @ x[:512].T),
        ("x + x[:, :8] @ x[:8]", lambda x: x + x[:, :8] @ x[:8]),
        ("conv(x[None], x[None, None, :1, :2])", lambda x: (x[:, :-1] * x[0, 0] + x[:, 1:] * x[0, 1])[None]),
    ],
)
def test_inputs_larger_than_the_budget(cli, monkeypatch, expression, judge):
    # Its 16 MiB are never touched, but would be counted here.
    monkeypatch.setattr("tensorcli.engines.threads.keep_freed_blocks", lambda: None)
    np.save("x.npy", x := seeded().normal(size=(2048, 1024)))
    # The first run loads the modules.
    cli("transform", "x.npy[:8, :8]", "-e", expression, "-o", "out.npy")
    tracemalloc.start()
    cli("transform", "x.npy", "-e", expression, "-o", "out.npy", "--force", "--memory", "8M")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    assert_close(np.load("out.npy"), judge(x))


def test_numpys_order_of_a_norm_is_not_taken_for_an_axis(cli):
    np.save("a.npy", [[3.0, 4.0]])
    assert "axis=" in cli.fails("transform", "a.npy", "-e", "norm(x, 1)")
    assert cli.json("transform", "a.npy", "-e", "norm(x, axis=1)")["values"] == [5]
