"""Faults that resemble another kind, and must not be told as that one."""

import numpy as np
import pytest

from tests.matrix import seeded
from tests.test_hints import confirm, hints

VALUES = seeded("look-alikes").normal(size=(64, 64)).astype("f4")
PIXELS = seeded("pixels").integers(0, 256, (32, 32)).astype("u1")


@pytest.mark.parametrize("words", [("--max-rel-l2", 0.02), ("--atol", 10)])
@pytest.mark.parametrize("fault", [lambda column: column * 2, np.flip], ids=["scaled", "reversed"])
def test_a_fault_in_one_huge_channel_is_not_said_of_the_whole(cli, fault, words):
    expected = VALUES.copy()
    expected[:, 3] *= 1000
    actual = expected.copy()
    actual[:, 3] = fault(expected[:, 3])
    found = hints(cli, actual, expected, *words)
    assert [(hint["kind"], hint.get("indexes")) for hint in found] == [("confined", [3])]


def test_one_added_to_every_label_is_no_rounding(cli):
    (hint,) = hints(cli, PIXELS % 10 + 1, PIXELS % 10)
    assert (hint["kind"], hint["factor"], hint["offset"]) == ("scaled", 1, 1)


@pytest.mark.parametrize(
    ("actual", "expected", "cause"),
    [
        (np.maximum(VALUES, 0), VALUES, "as by a ReLU"),
        (np.where(np.arange(64) < 40, VALUES, 0), VALUES, "as if those values were never written"),
        (np.zeros_like(VALUES), -np.abs(VALUES), "as if those values were never written"),
        (np.where(np.tri(64), VALUES, -np.inf), VALUES, "masked"),
        (np.where(np.tri(64), VALUES, np.nan), VALUES, "a NaN had spread"),
        (np.minimum(PIXELS, 155) + 100, PIXELS + 100, "saturated"),
    ],
    ids=["relu", "tail", "all", "mask", "nan", "saturated"],
)
def test_the_cause_of_a_constant(cli, actual, expected, cause):
    assert cause in hints(cli, actual, expected)[0]["detail"]


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_an_fft_with_another_normalization(cli, dtype):
    actual, expected = (
        np.fft.fft(VALUES[:, :50].astype("f8"), norm=norm).astype(dtype) for norm in ("forward", None)
    )
    (hint,) = hints(cli, actual, expected)
    assert (hint["kind"], hint["factor"], hint["offset"]) == ("scaled", pytest.approx(0.02), 0)
    confirm(cli, hint)
    assert not hints(cli, actual.conj(), expected)


@pytest.mark.parametrize("fault", [lambda values: values * 2, lambda values: values + 3, np.ndarray.byteswap])
@pytest.mark.parametrize("spared", [0, 7, 15])
def test_a_sample_includes_a_slice_that_passes(cli, fault, spared):
    expected = seeded("slices").normal(size=(16, 128, 128)).astype("f4")
    actual = fault(expected)
    assert hints(cli, actual, expected, "--memory", "8M")[0]["sampled"]
    actual[spared] = expected[spared]
    assert {hint["kind"] for hint in hints(cli, actual, expected, "--memory", "8M")} <= {"biased", "rescaled"}


def test_a_factor_must_account_for_the_error_of_the_whole(cli):
    expected = np.zeros((64, 128, 128), "f4")
    expected[[2, 9]] = seeded("sparse").normal(size=(2, 128, 128))
    actual = expected.copy()
    actual[2] *= 3
    assert "scaled" not in [hint["kind"] for hint in hints(cli, actual, expected, "--memory", "8M")]
