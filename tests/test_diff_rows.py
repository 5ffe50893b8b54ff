"""The figures for rows, and attention masks, judged by NumPy."""

import math

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.conftest import Cli
from tests.matrix import seeded

pytest_plugins = ["tests.engine_rigs"]
on_gpu = Cli("--engine", "gpu", "--memory", "1M")
BF16 = ml_dtypes.bfloat16


def row_figures(actual, expected):
    leading = next((at for at in reversed(range(actual.ndim)) if math.prod(actual.shape[at:]) >= 16), 0)
    a, e = (side.astype("c16").reshape(math.prod(side.shape[:leading]), -1) for side in (actual, expected))
    a, e = (np.where(np.isfinite(a) & np.isfinite(e), side, 0) for side in (a, e))
    a_norms, e_norms, d_norms = (np.linalg.norm(side, axis=1) for side in (a, e, a - e))
    kept = np.flatnonzero(a_norms + e_norms)
    errors = d_norms[kept] / e_norms[kept]
    return {
        "median_rel_l2": pytest.approx(np.median(errors), rel=1e-9 if kept.size < 30_000 else 0.01),
        "max_rel_l2": pytest.approx(errors.max()),
        "min_cosine": pytest.approx(((a * e.conj()).real.sum(1)[kept] / (a_norms * e_norms)[kept]).min()),
        "worst": list(map(int, np.unravel_index(kept[errors.argmax()], actual.shape[:leading]))),
    }


def noisy(random, shape, dtype):
    expected = 100 * random.normal(size=shape) * (1 + 1j * random.normal(size=shape) if dtype == "c8" else 1)
    actual = expected + random.normal(size=shape) * random.uniform(2, 30, (*shape[:-1], 1))
    actual, expected = actual.astype(dtype), expected.astype(dtype)
    if shape[0] > 2:
        actual[1] = expected[1] = 0
    if actual.dtype.kind == "f":
        actual.flat[3] = expected.flat[3] = np.nan
    return actual, expected


def compared(cli, actual, expected, *words, code=None):
    for path, values in (("a.safetensors", actual), ("e.safetensors", expected)):
        save_file({"x": values}, path)
    return cli.json("diff", "a.safetensors", "e.safetensors", "--no-hints", *words, code=code)["tensors"][0]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "i8", "c8"])
def test_rows_agree_with_numpy_however_blocks_cut_them(cli, small_blocks, device, dtype):
    random = seeded(dtype)
    for shape in [(7, 37), (2, 3, 16), (6, 4, 3, 3), (3, 4), (3, 1100)]:
        actual, expected = noisy(random, shape, dtype)
        np.save("a.npy", actual)
        np.save("e.npy", np.asfortranarray(expected))
        with h5py.File("e.h5", "w") as file:
            file.create_dataset(
                "x", data=expected, chunks=tuple(random.integers(1, np.add(shape, 1)).tolist())
            )
        for run, path in (
            (cli, "e.npy"),
            (small_blocks, "e.npy"),
            (small_blocks, "e.h5:x"),
            (on_gpu, "e.npy"),
        ):
            (found,) = run.json("diff", "a.npy", path, "--no-hints", code=1)["tensors"]
            assert found["rows"] == row_figures(actual, expected), (shape, path)


def test_the_median_of_many_rows_is_near_and_does_not_depend_on_threads(cli):
    actual, expected = noisy(seeded(), (70_000, 16), "f4")
    found = [compared(cli, actual, expected, "--memory", "8M", "--threads", count) for count in (1, 3)]
    assert found[0] == found[1] and found[0]["rows"] == row_figures(actual, expected)


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="long double is only a double")
@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_rows_whose_squares_leave_float64(cli, size):
    actual, expected = noisy(seeded(), (5, 20), "f8")
    scales = np.array([1, 1, size, 1, size])[:, None]
    found = compared(cli, abs(actual) * scales, abs(expected) * scales)
    assert found["rows"] == row_figures(abs(actual), abs(expected))


def test_lines_zeros_and_equal_tensors(cli):
    ones = np.ones((4, 16), "f4")
    assert compared(cli, ones[0], ones[0] * 2)["rows"] is compared(cli, ones * 0, ones * 0)["rows"] is None
    assert compared(cli, ones, ones)["rows"] == {
        "median_rel_l2": 0,
        "max_rel_l2": 0,
        "min_cosine": 1,
        "worst": None,
    }
    rows = compared(cli, ones, ones * np.array([[1], [1], [0], [1]], "f4"))["rows"]
    assert rows == {"median_rel_l2": 0, "max_rel_l2": "inf", "min_cosine": 0, "worst": [2]}


@pytest.mark.parametrize("rule", [("--min-cosine", 0.999), ("--max-rel-l2", 0.05)])
def test_one_huge_row_does_not_hide_the_others(cli, rule):
    tokens = seeded().normal(size=(8, 64)).astype("f4")
    tokens[0] *= 100
    broken = tokens.copy()
    broken[1:] = np.roll(tokens[1:], 1, axis=1)
    found = compared(cli, broken, tokens, *rule, code=1)
    assert found["cosine"] > 0.999 and found["rel_l2"] < 0.05 and "median row" in found["detail"]
    broken[2:] = tokens[2:]
    compared(cli, broken, tokens, *rule, code=0)
    assert compared(cli, broken, tokens, *rule, "--per-row", code=1)["rows"]["worst"] == [1]
    assert "--max-rel-l2" in cli.fails("diff", "a.safetensors", "e.safetensors", "--per-row")


@pytest.mark.parametrize(
    "masks",
    [
        (np.finfo("f4").min,) * 2,
        (ml_dtypes.finfo(BF16).min, np.finfo("f4").min),
        (-65504, np.finfo("f8").min),
        (-1e9, -1e9),
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "g"])
def test_attention_masks_are_left_out_of_every_figure(cli, masks, dtype):
    scores, seen = seeded().normal(size=(7, 64)), np.arange(64) < 40

    def diff(factor, *words, code):
        np.save("a.npy", np.where(seen, factor * scores, float(masks[0])).astype(dtype))
        np.save("e.npy", np.where(seen, scores, float(masks[1])).astype(dtype))
        return cli("diff", "a.npy", "e.npy", *words, code=code)

    (found,) = diff(2, "--max-rel-l2", 1e-9, "--json", code=1).json["tensors"]
    assert [found["rel_l2"], found["rows"]["median_rel_l2"]] == pytest.approx([1, 1])
    assert found["max_abs"] == abs(scores[:, seen]).max()
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(scores[:, seen] ** 2)))
    diff(1.001, "--max-rel-l2", 0.002, code=0)
    assert "e+" not in diff(1.001, "--rtol", 0.01, code=0).out
    # With no tolerance, equal means equal.
    (found,) = diff(1, "--json", code=int(masks[0] != masks[1])).json["tensors"]
    assert found["rel_l2"] == 0 and found["mismatches"] == (0 if masks[0] == masks[1] else 7 * 24)


def test_a_mask_on_one_side_and_low_integers_count(cli):
    ones = np.ones(32, "f4")
    compared(cli, np.where(np.arange(32) == 5, np.finfo("f4").min, ones), ones, "--max-rel-l2", 0.1, code=1)
    low = np.array([-2_000_000_000, 1], "i4")
    assert compared(cli, low + np.array([0, 1], "i4"), low)["rel_l2"] == pytest.approx(5e-10)
