"""`diff --heatmap`."""

import numpy as np
import pytest

from tests.test_heatmap import rows_of


def diff(cli, actual, expected, *options, code=1):
    np.save("a.npy", actual)
    np.save("e.npy", expected)
    return cli("diff", "a.npy", "e.npy", "--heatmap", *options, code=code).out


def test_a_tiles_bad_edge_shows_beside_a_far_larger_error_and_noise_that_passes(cli):
    expected = np.random.default_rng(0).uniform(1, 2, (16, 32)) * np.logspace(0, 4, 16)[:, None]
    actual = expected * (1 + 1e-6)
    actual[:, 7::8] *= 1.0001
    actual[5, 2] -= 1e6
    actual[9, 0] = np.nan
    text = diff(cli, actual, expected, "--rtol", "1e-5")
    wanted = np.full((16, 32), "·")
    wanted[:, 7::8], wanted[5, 2], wanted[9, 0] = "░", "@", "N"
    assert [row[::2] for row in rows_of(text)] == list(map("".join, wanted))
    assert "·· passes" in text and "1 NaN" in text and "actual - expected" in text


def test_one_failing_value_survives_pooling(cli):
    actual = np.zeros((500, 700), np.uint8)
    (expected := actual.copy())[499, 699] = 1
    assert "".join(rows_of(diff(cli, actual, expected, "--memory", "1M"))).lstrip("·") == "@"


@pytest.mark.parametrize(("rule", "code"), [("--atol 5", 0), ("--max-rel-l2 0.01", 1)])
def test_every_error_is_drawn_where_no_value_fails_on_its_own(cli, rule, code):
    expected = np.array([[1, 1, 1, np.nan, np.inf]])
    text = diff(cli, np.add(expected, [0, 1, 2, 0, 0]), expected, *rule.split(), code=code)
    assert rows_of(text) == ["··▒▒██····"] and "·· passes" not in text


@pytest.mark.parametrize(
    ("actual", "expected"),
    [([[1j, 2]], [[1j, 1j]]), ([["a", "b"]], [["a", "c"]]), ([[2**62, 2**62 + 1]], [[2**62, 2**62]])],
)
def test_any_type_has_a_map(cli, actual, expected):
    assert rows_of(diff(cli, actual, expected)) == ["··██"]


def test_nothing_is_drawn_for_equal_tensors_other_shapes_or_json(cli):
    assert "actual - expected" not in diff(cli, [1], [1], code=0) + diff(cli, [1], [1, 2])
    diff(cli, [1], [2])
    outcome = cli("diff", "a.npy", "e.npy", "--heatmap", "--json", code=1)
    assert outcome.json["ok"] is False and "--json" in outcome.err


def test_the_first_failing_tensors_are_drawn(cli):
    np.savez("a.npz", close=[[0.1]], **{f"t{at}": [[9.0]] for at in range(7)})
    np.savez("e.npz", close=[[0.0]], **{f"t{at}": [[0.0]] for at in range(7)})
    outcome = cli("diff", "a.npz", "e.npz", "--atol", 1, "--heatmap", code=1)
    drawn = [line.split()[0] for line in outcome.out.splitlines() if line.endswith("actual - expected")]
    assert drawn == [f"a.npz:t{at}" for at in range(5)] and "5 of 7" in outcome.err


def test_a_range_makes_no_failing_value_look_as_if_it_passed(cli):
    assert rows_of(diff(cli, [[-5, 0, 5]], [[0, 0, 0]], "--range", "0,1")) == ["~~··██"]
