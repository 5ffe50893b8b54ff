"""The compiled kernels: their answers on awkward values, on every build, and under the sanitizers."""

import math
import os
import re
import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tensorcli.core.compiled import build, library
from tensorcli.core.dtypes import FLOAT_NAMES, is_float, named
from tensorcli.core.floats import encode_floats, float_format
from tests import kernel_cases
from tests.conftest import Cli
from tests.kernel_cases import LENGTHS, awkward
from tests.matrix import seeded

pytest_plugins = ["tests.engine_rigs"]
TYPES = [
    "bool",
    "int8",
    "uint16",
    "int32",
    "uint32",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "float8_e4m3fn",
]


@pytest.fixture(params=["cpu", "gpu"])
def engine(request):
    if request.param == "gpu":
        request.getfixturevalue("device")
    return Cli("--engine", request.param)


def saved(path, tensors):
    """Gives the options that read the types which NumPy cannot name in a file."""
    np.savez(path, **{f"t{at:03}": values for at, values in enumerate(tensors)})
    return ["--view", tensors[0].dtype.name] if tensors[0].dtype.type.__module__ != "numpy" else []


def exactly(values):
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)


@pytest.fixture(scope="module")
def plainest_digest():
    return kernel_cases.digest(build.library_path(1))


@pytest.mark.parametrize("level", build.LEVELS[1:])
@pytest.mark.slow
def test_every_level_of_x86_gives_the_same_bits(level, plainest_digest):
    if level > library.library().x86_level():
        pytest.skip("this processor is of a lower level")
    assert kernel_cases.digest(build.library_path(level)) == plainest_digest


@pytest.mark.slow
def test_the_sanitizers_and_the_warnings_find_nothing(tmp_path, plainest_digest):
    command = build.system_compiler()
    runtime = (
        command and subprocess.check_output([*command, "-print-file-name=libasan.so"], text=True).strip()
    )
    if not (runtime and os.path.isabs(runtime)):
        pytest.skip("needs GCC with its sanitizers")
    flags = ["-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    flags += ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
    build.compile_text(command, build.source(), path := str(tmp_path / "checked.so"), flags)
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernel_cases", path],
        env={**os.environ, "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == plainest_digest, done.stderr[:3000]


def test_a_library_of_another_source_is_not_loaded(cli, monkeypatch):
    np.save("x.npy", np.ones(3))
    monkeypatch.setattr(build, "source", lambda: "a later version")
    monkeypatch.setattr(library, "library", library.library.__wrapped__)
    assert "-m tensorcli.core.compiled.build" in cli.fails("diff", "x.npy", "x.npy")


@pytest.mark.parametrize("name", TYPES)
def test_statistics_and_histograms_of_every_tail(engine, name):
    random = seeded(name)
    tensors = [awkward(random, named(name), length) for length in LENGTHS]
    found = engine.json("inspect", "x.npz", "--stats", "--histogram", *saved("x.npz", tensors))["tensors"]
    for each, values in zip(found, map(exactly, tensors), strict=True):
        stats, finite = each["stats"], values[np.isfinite(values)]
        kinds = values == 0, np.isnan(values), values == np.inf, values == -np.inf
        assert [stats[key] for key in ("zeros", "nan", "posinf", "neginf")] == [kind.sum() for kind in kinds]
        if not finite.size:
            continue
        assert (stats["min"], stats["max"]) == (finite.min(), finite.max())
        unit = 2.0 ** (math.frexp(abs(finite).max())[1] - 1)
        wanted = (finite / unit).mean() * unit, (finite / unit).std() * unit
        assert (stats["mean"], stats["std"]) == pytest.approx(wanted, rel=1e-12, abs=1e-13 * unit + 1e-322)
        edges = np.array(each["histogram"]["edges"])
        if (edges[:-1] < edges[1:]).all():
            assert each["histogram"]["counts"] == np.histogram(finite, edges)[0].tolist()


@pytest.mark.parametrize("bins", [2, 7, 16, 49, 50, 1000])
@pytest.mark.parametrize("words", [[], ["--log"]])
def test_values_on_an_edge_and_beside_it(engine, bins, words):
    np.save("x.npy", [0.1, 733.3])
    line = "inspect", "x.npy", "--histogram", "--bins", bins, *words
    edges = np.array(engine.json(*line)["tensors"][0]["histogram"]["edges"])
    values = np.concatenate([edges, np.nextafter(edges[1:], 0), np.nextafter(edges[:-1], np.inf)])
    np.save("x.npy", values)
    assert engine.json(*line)["tensors"][0]["histogram"]["counts"] == np.histogram(values, edges)[0].tolist()


def rung(value, dtype):
    """A value's exact place among those of a type."""
    if not is_float(dtype):
        return Fraction(value)
    info = ml_dtypes.finfo(dtype)
    binade = max(math.frexp(value)[1] - 1, info.minexp) if value else info.minexp
    place = (binade - info.minexp) * 2**info.nmant + abs(Fraction(value)) / Fraction(2) ** (
        binade - info.nmant
    )
    return place if value >= 0 else -place


@pytest.mark.parametrize("name", TYPES[1:])
def test_a_diff_of_every_tail(engine, name):
    random, dtype = seeded(name), named(name)
    actuals = [awkward(random, dtype, length) for length in LENGTHS]
    expecteds = [
        np.where(random.random(each.size) < random.random(), each, awkward(random, dtype, each.size))
        for each in actuals
    ]
    saved("e.npz", expecteds)
    words = "--rtol", 0.25, "--atol", 0.5, "--no-hints", *saved("a.npz", actuals)
    found = engine.json("diff", "a.npz", "e.npz", *words, code=1)["tensors"]
    for each, a, e in zip(found, map(exactly, actuals), map(exactly, expecteds), strict=True):
        with np.errstate(all="ignore"):
            finite, errors = np.isfinite(a) & np.isfinite(e), abs(a - e)
            failing = ~np.where(finite, errors <= 0.5 + 0.25 * abs(e), (a == e) | (np.isnan(a) & np.isnan(e)))
        assert each["mismatches"] == failing.sum()
        if failing.any():
            ranks = np.where(failing, np.where(finite, errors, np.inf), -1)
            assert each["worst_index"] == [ranks.argmax()]
        if failing.any() and finite.any():
            assert float(each["max_abs"]) == errors[finite].max()
            if a.size < 100:
                pairs = zip(a[finite].tolist(), e[finite].tolist(), strict=True)
                assert each["max_ulp"] == max(abs(rung(x, dtype) - rung(y, dtype)) for x, y in pairs)


@pytest.mark.parametrize("errors", ["rising", "falling", "even", "scattered"])
def test_the_five_worst_of_many(engine, errors):
    rising = np.arange(1.0, 5001)
    actual = {
        "rising": rising,
        "falling": rising[::-1],
        "even": rising**0,
        "scattered": seeded().permutation(rising) // 3,
    }[errors]
    np.save("a.npy", actual)
    np.save("e.npy", np.zeros(5000))
    listed = re.findall(r"(?m)^ *\[(\d+)\] ", engine("diff", "a.npy", "e.npy", "--no-hints", code=1).out)
    assert list(map(int, listed)) == np.argsort(-actual, kind="stable")[:5].tolist()


@pytest.mark.parametrize("name", ["float16", "float32"])
def test_a_hair_beyond_a_step_is_one_more(cli, name):
    info, steps = np.finfo(name), np.array([1, 2, 7])
    rungs = np.concatenate([steps * float(info.smallest_subnormal), 1 + steps * float(info.eps)])
    expected = np.concatenate([rungs, np.nextafter(rungs, 9), np.nextafter(rungs, 0)])
    for actual in (np.zeros(1, name), np.full(1, 9 * info.smallest_subnormal), -np.ones(1, name)):
        saved("a.npz", [actual] * len(expected))
        saved("e.npz", expected[:, None])
        found = cli.json("diff", "a.npz", "e.npz", "--any-dtype", code=1)["tensors"]
        start = rung(actual.item(), info.dtype)
        wanted = [math.ceil(abs(start - rung(each, info.dtype))) for each in expected.tolist()]
        assert [each["max_ulp"] for each in found] == wanted


@pytest.mark.parametrize("name", [name for name in FLOAT_NAMES if named(name).itemsize < 4])
def test_every_pattern_widens_and_every_tie_rounds(engine, name):
    dtype = named(name)
    patterns = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}")
    np.save("bits.npy", patterns)
    engine("copy", "bits.npy", "wide.npy", "--view", name, "--dtype", "f64")
    wide = exactly(patterns.view(dtype))
    np.testing.assert_array_equal(np.load("wide.npy"), wide)
    rungs = np.unique(wide[np.isfinite(wide)])
    ties = (rungs[1:] + rungs[:-1]) / 2
    values = np.concatenate([rungs, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [np.nan]])
    np.save("x.npy", np.concatenate([values, [1e300, -1e300]]))
    engine("copy", "x.npy", "narrow.bin", "--dtype", name, "--saturate")
    wanted = encode_floats(np, np.append(values, [rungs[-1], float_format(dtype).lowest]), dtype)
    np.testing.assert_array_equal(np.fromfile("narrow.bin", patterns.dtype), wanted)
    assert f"1e+300 at index [{len(values)}]" in engine.fails("copy", "x.npy", "y.bin", "--dtype", name)


def test_the_first_bad_value_is_the_first_in_c_order(engine):
    values = np.asfortranarray(np.ones((3, 2000), np.float32))
    values[2, 0] = values[1, 1500] = np.nan
    np.save("x.npy", values)
    assert engine.json("inspect", "x.npy", "--stats")["tensors"][0]["stats"]["first_nonfinite"] == [1, 1500]
    assert "[1, 1500]" in engine("check", "x.npy", code=1).out


@pytest.mark.parametrize("name", ["bfloat16", "float32", "float64"])
def test_the_bits_do_not_depend_on_the_number_of_threads(cli, name):
    values = seeded(name).normal(3, 4, 300_001).astype(named(name))
    words = "--stats", "--histogram", "--quantiles", "0.5,0.999", "--memory", "2M", *saved("x.npz", [values])
    one, two, five = (cli.json("inspect", "x.npz", *words, "--threads", count) for count in (1, 2, 5))
    assert one == two == five


@pytest.mark.parametrize("length", [128, 1024, 1025, 2077])
def test_sums_across_rows_are_numpys(cli, length):
    values = awkward(seeded(length), named("float32"), 5 * length).reshape(5, length)
    values[:, 0], values[:2, 1], values[3, 2] = -0.0, (np.inf, -np.inf), np.nan
    np.save("x.npy", values)
    cli("reduce", "x.npy", "--op", "mean", "--axis", 0, "-o", "y.npy")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.load("y.npy"), values.mean(0, np.float64))
