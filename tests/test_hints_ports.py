"""The hints for a port's faults: another tensor, a bias, a scale, and a kernel's own layout."""

import numpy as np
import pytest

from tests.matrix import seeded
from tests.test_hints import confirm, hints

RULES = {
    "exact": (0, []),
    "rtol": (1e-4, ["--rtol", 1e-3, "--atol", 1e-2]),
    "whole": (3e-3, ["--max-rel-l2", 0.02]),
}


@pytest.fixture(params=RULES)
def examined(request, cli):
    """Gives the one hint for ACTUAL with as much noise as the rule allows."""
    level, words = RULES[request.param]

    def examine(actual, expected, *more):
        noise = 1 + level * seeded("noise").uniform(-1, 1, actual.shape)
        (hint,) = hints(cli, (actual * noise).astype("f4"), expected.astype("f4"), *words, *more)
        if hint["command"]:
            confirm(cli, hint)
        return hint

    return examine


def tokens(shape):
    """The first row is a hundred times the others."""
    values = seeded(str(shape)).normal(size=shape).astype("f4")
    values.reshape(-1, shape[-1])[0] *= 100
    return values


def along(shape, axes, low, high):
    lengths = [length if axis in axes else 1 for axis, length in enumerate(shape)]
    return seeded("numbers").uniform(low, high, lengths).astype("f4")


@pytest.mark.parametrize(
    ("shape", "axis"), [((12, 64), 1), ((2, 9, 48), 2), ((2, 8, 6, 6), 1), ((300, 700), 1)]
)
def test_a_bias_and_a_scale_for_each_channel(examined, shape, axis):
    expected = tokens(shape)
    hint = examined(expected + along(shape, [axis], -1, 1), expected, "--memory", "8M")
    assert (hint["kind"], hint["axis"]) == ("biased", axis)
    hint = examined(expected * along(shape, [axis], 0.5, 2), expected, "--memory", "8M")
    assert (hint["kind"], hint["axis"]) == ("rescaled", axis)


@pytest.mark.parametrize("shape", [(12, 64), (1, 9, 48), (3, 9, 48)])
def test_a_factor_for_each_row(examined, shape):
    hint = examined(tokens(shape) * along(shape, range(len(shape) - 1), 0.5, 0.9), tokens(shape))
    assert (hint["kind"], hint["axis"], hint["per"]) == ("rescaled", len(shape) - 2, "row")


@pytest.mark.parametrize(
    ("shape", "split", "order"),
    [
        ((2, 16, 5, 7), (2, 2, 8, 5, 7), (0, 1, 3, 4, 2)),
        ((24, 32), (6, 4, 4, 8), (0, 2, 1, 3)),
        ((3, 10, 32), (3, 10, 4, 8), (0, 2, 1, 3)),
        ((512, 256), (32, 16, 16, 16), (0, 2, 1, 3)),
    ],
)
@pytest.mark.parametrize("keeps_shape", [True, False])
def test_tiles_and_blocks_of_channels(examined, shape, split, order, keeps_shape):
    expected = seeded().normal(size=shape).astype("f4")
    actual = expected.reshape(split).transpose(order)
    hint = examined(actual.reshape(shape) if keeps_shape else actual, expected, "--memory", "8M")
    assert hint["kind"] == "blocked" and hint["command"]
    assert np.array_equal(actual.reshape(hint["shape"]).transpose(hint["axes"]).reshape(shape), expected)


@pytest.mark.parametrize("held", [lambda x: x, np.ravel, lambda x: x.ravel()[: 20 * 27].reshape(20, 27)])
def test_a_pitch_between_rows(examined, held):
    expected = seeded().normal(size=(20, 27))
    hint = examined(held(np.pad(expected, [(0, 0), (0, 5)])), expected)
    assert (hint["kind"], hint["shape"], hint["pitch"]) == ("blocked", [20, 32], 32)


def test_two_tensors_that_are_swapped(cli):
    expected = dict(zip("qkv", seeded().normal(size=(3, 6, 32)), strict=True))
    np.savez("a.npz", q=expected["q"], k=expected["v"] * 1.001, v=expected["k"])
    np.savez("e.npz", **expected)
    found = [each["hints"] for each in cli.json("diff", "a.npz", "e.npz", "--rtol", 0.01, code=1)["tensors"]]
    assert [[(hint["kind"], hint["name"]) for hint in each] for each in found] == [
        [],
        [("swapped", "v")],
        [("swapped", "k")],
    ]
    confirm(cli, found[1][0])


def test_scores_with_an_attention_mask_get_their_hint(cli):
    scores, seen = seeded().normal(size=(7, 64)), np.arange(64) < 40
    actual, expected = (np.where(seen, x, np.finfo("f4").min).astype("f4") for x in (8 * scores, scores))
    (hint,) = hints(cli, actual, expected, "--max-rel-l2", 0.01)
    assert (hint["kind"], hint["factor"], hint["command"]) == ("scaled", 8, None)


@pytest.mark.parametrize(("channels", "kinds"), [(64, []), (1024, ["confined"])])
def test_a_part_is_blamed_only_if_the_rest_is_far_better(cli, channels, kinds):
    """The whole is 0.105 off, and all but one channel 0.098."""
    random = seeded()
    expected = random.choice([-1.0, 1.0], (200, channels))
    errors = 0.098 * random.choice([-1.0, 1.0], expected.shape)
    errors[:, 5] = 0
    # A few gross errors stand out, however little they make their channel worse.
    errors[:10, 5] = np.sqrt((channels * 0.105**2 - (channels - 1) * 0.098**2) * 20) * random.uniform(
        0.9, 1.1, 10
    )
    assert [hint["kind"] for hint in hints(cli, expected + errors, expected, "--max-rel-l2", 0.1)] == kinds
