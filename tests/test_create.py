import numpy as np
import pytest

from tests.conftest import Cli
from tests.matrix import NARROW, assert_same_bits, load_h5, stored_layout


def create(cli, *words):
    cli("create", "x.npy", "--force", *words)
    return np.load("x.npy")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--shape", "2x3"], np.zeros((2, 3), np.float32)),
        (["--shape", "()", "--fill", "ones", "--dtype", "bool"], np.array(True)),
        (["--shape", "0,4", "--fill", "gaussian"], np.zeros((0, 4), np.float32)),
        (
            ["--shape", "7,9", "--fill", "arange", "--dtype", "i16"],
            np.arange(63, dtype=np.int16).reshape(7, 9),
        ),
        (["--shape", "3", "--fill", "-2.5"], np.full(3, -2.5, np.float32)),
        (["--shape", "3", "--fill", "nan"], np.full(3, np.nan, np.float32)),
        (["--shape", "3", "--fill", str(2**64 - 1), "--dtype", "u64"], np.full(3, 2**64 - 1, np.uint64)),
        (["--shape", "3", "--fill", "300", "--dtype", "int8", "--saturate"], np.full(3, 127, np.int8)),
    ],
)
def test_fills(small_blocks, words, expected):
    assert_same_bits(create(small_blocks, *words), expected)


@pytest.mark.parametrize("fill", ["gaussian", "uniform", "integers"])
def test_one_seed_gives_one_tensor(cli, fill):
    words = ["--shape", "3,301,200", "--fill", fill, "--seed", 7]
    first = create(cli, *words)
    assert_same_bits(create(Cli("--threads", 3, "--memory", "5M"), *words), first)
    Cli("--threads", 1, "--memory", "9M")("create", "x.h5", *words, "--chunks", "3,64,64")
    assert_same_bits(load_h5("x.h5", "x"), first)
    assert not np.array_equal(create(cli, *words[:-1], 8), first)
    assert not np.array_equal(create(cli, *words[:-2]), create(cli, *words[:-2]))


def test_a_seed_keeps_its_values(cli):
    assert create(cli, "--shape", 5, "--fill", "integers", "--seed", 1).tolist() == [52, 88, 99, 55, 30]


def test_distributions(cli):
    normal = create(cli, "--shape", 200_000, "--fill", "gaussian", "--mean", 5, "--std", 2, "--seed", 0)
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.02)
    assert len(np.unique(normal)) > 190_000
    integers = create(cli, "--shape", 10_000, "--fill", "integers", "--seed", 0)
    assert (integers.dtype, integers.min(), integers.max()) == (np.int32, 0, 99)


@pytest.mark.parametrize("dtype", [np.float16, *NARROW])
def test_rounding_never_reaches_the_exclusive_bound(cli, dtype):
    words = [
        "--shape",
        50_000,
        "--fill",
        "uniform",
        "--low",
        -0.3,
        "--seed",
        0,
        "--dtype",
        np.dtype(dtype).name,
    ]
    drawn = create(cli, *words).view(dtype).astype(float)
    assert -0.3 <= drawn.min() < -0.24
    assert 0.87 < drawn.max() < 1


def test_records_its_layout(cli):
    cli("create", "x.h5:t", "--shape", "4,5", "--dtype", "int8", "--padding", 1, "--fixed-point", 3)
    assert load_h5("x.h5", "t").shape == (4, 5)
    assert stored_layout("x.h5", "t") == {"version": 1, "padding": [1, 1, 1, 1], "fixed_point": 3}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--fill", "arange", "--dtype", "int8"], "128 at index [128]"),
        (["--fill", "1e5", "--dtype", "f16"], "does not fit float16"),
        (["--fill", "integers", "--high", "300", "--dtype", "uint8"], "do not fit uint8"),
        (["--fill", "uniform", "--low", "2"], "--low 2"),
        (["--mean", "2"], "--fill gaussian"),
        (["--padding", "1"], "layout"),
    ],
)
def test_refusals(cli, words, cause):
    assert cause in cli.fails("create", "x.npy", "--shape", 200, *words)


def test_rounding_to_a_narrow_float_stays_in_the_range(cli):
    words = ("create", "a.npy", "--shape", 5000, "--dtype", "f16", "--seed", 1, "--fill")
    assert "does not fit" in cli.fails(*words, "uniform", "--high", "1e5")
    cli(*words, "integers", "--low", 2049, "--high", 2056)
    assert np.unique(np.load("a.npy")).tolist() == [2050, 2052, 2054]
