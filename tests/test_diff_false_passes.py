"""Options of `diff` that leave something out must not leave out what is wrong."""

import numpy as np
import pytest

from tensorcli.cli.app import main

W, U, V = np.random.default_rng(0).normal(size=(3, 8, 16))
pytestmark = pytest.mark.usefixtures("empty_folder")


def exit_code(actual, expected, *options):
    np.savez("a.npz", **actual)
    np.savez("e.npz", **expected)
    return main(["diff", "a.npz", "e.npz", *options])


@pytest.mark.parametrize(
    ("actual", "expected", "code"),
    [
        ({"a": W, "b": U + 1}, {"x": W, "y": U}, 1),
        ({"a": np.vstack([W, U])}, {"x": W, "y": V}, 1),
        ({"a": W, "k": U[:4]}, {"x": W, "k": U}, 1),
        ({"a": W, "head": U[:3]}, {"x": W, "pooler": V[0]}, 0),
    ],
)
def test_common_leaves_out_no_tensor_that_may_be_wrong(actual, expected, code):
    assert exit_code(actual, expected, "--match", "values", "--common") == code


def test_token_ids_beside_logits_must_be_equal():
    expected = {"ids": [[1, 2, 900]], "logits": W}
    assert exit_code({"ids": [[7, 5, 900]], "logits": W}, expected, "--max-kl", "1e-6") == 1
    assert exit_code({"ids": [[1, 2, 900]], "logits": W + 1}, expected, "--max-kl", "1e-6") == 0


def test_masked_places_are_no_scores():
    np.save("mask.npy", np.tri(8, 16))
    assert exit_code({"a": U - 30}, {"a": W - 30}, "--mask", "mask.npy", "--max-kl", "1e-3") == 1


def test_an_additive_mask_is_refused(cli):
    np.save("mask.npy", np.repeat([0, -np.inf], 4))
    np.save("w.npy", W)
    assert "add to scores" in cli.fails("diff", "w.npy", "w.npy", "--mask", "mask.npy")


@pytest.mark.parametrize("dtype", [np.float32, np.longdouble])
@pytest.mark.parametrize("masks", [(-998244352, -1e9), (-998244352, -998244352), (-1e9, np.finfo("f4").min)])
@pytest.mark.parametrize("rule", [("--max-rel-l2", "0.01"), ("--min-cosine", "0.999")])
def test_a_mask_of_minus_a_billion_hides_no_error(dtype, masks, rule):
    def masked(scores, mask):
        return {"scores": np.where(np.tri(8, 16), scores, mask).astype(dtype)}

    assert exit_code(masked(U, masks[0]), masked(W, masks[1]), *rule) == 1
    assert exit_code(masked(W, masks[0]), masked(W, masks[1]), *rule) == 0


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize("memory", ["8K", "64M"])
def test_a_row_with_no_softmax_on_either_side_must_be_equal(cli, odd, memory):
    scores = np.random.default_rng(0).normal(size=(4, 100))
    scores[2, 5] = odd
    np.save("e.npy", scores)
    cli("diff", "e.npy", "e.npy", "--max-kl", 1, "--memory", memory)
    scores[2, 90] += 50
    np.save("a.npy", scores)
    found = cli.json("diff", "a.npy", "e.npy", "--max-kl", 1, "--memory", memory, code=1)
    assert found["tensors"][0]["logits"]["first_disagreement"] == [2]
