import numpy as np
import pytest

from tests.matrix import STORAGES, cases, save_h5, set_layout


def only(cli, *words):
    (tensor,) = cli.json("inspect", *words)["tensors"]
    return tensor


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("specials", [False, True])
def test_statistics_agree_with_numpy(small_blocks, storage, specials):
    for address, array, _ in cases(specials, storage, specials=specials):
        tensor = only(small_blocks, address, "--stats", "--histogram")
        assert (tensor["shape"], tensor["dtype"], tensor["nbytes"]) == (
            [*array.shape],
            array.dtype.name,
            array.nbytes,
        )
        real = np.abs(array.astype(complex)) if array.dtype.kind == "c" else array.astype(float)
        finite, bad = real[np.isfinite(real)], np.argwhere(~np.isfinite(real))
        expected = {
            name: getattr(finite, name)() if finite.size else None for name in ("min", "max", "mean", "std")
        }
        tests = {
            "zeros": real == 0,
            "nan": np.isnan(real),
            "posinf": real == np.inf,
            "neginf": real == -np.inf,
        }
        expected |= {"count": array.size, **{name: mask.sum() for name, mask in tests.items()}}
        assert tensor["stats"].pop("first_nonfinite") == (bad[0].tolist() if len(bad) else None)
        for key, value in expected.items():
            assert tensor["stats"][key] == (
                None if value is None else pytest.approx(value, rel=1e-11, abs=1e-12)
            )
        edges, counts = tensor["histogram"]["edges"], tensor["histogram"]["counts"]
        assert sum(counts) == finite.size
        assert counts == (np.histogram(finite, edges)[0].tolist() if finite.size else [])


@pytest.mark.parametrize("scale", [1e308, 1e-300])
def test_statistics_at_the_ends_of_float64(small_blocks, scale):
    array = np.repeat([1.5, -1.5, 0.5, 1.0], 25)
    np.save("x.npy", array * scale)
    tensor = only(small_blocks, "x.npy", "--stats", "--histogram")
    assert (tensor["stats"]["mean"] / scale, tensor["stats"]["std"] / scale) == pytest.approx(
        (array.mean(), array.std())
    )
    assert sum(tensor["histogram"]["counts"]) == 100


def test_integer_extremes_are_exact(cli):
    np.save("x.npy", np.array([2**53 + 1, 2**64 - 1], np.uint64))
    stats = only(cli, "x.npy", "--stats")["stats"]
    assert (stats["min"], stats["max"]) == (2**53 + 1, 2**64 - 1)


def test_json_has_the_promised_keys(cli):
    save_h5("f.h5", g__t=np.zeros((4, 4), np.int8))
    set_layout("f.h5", "g/t", padding=[1, 1, 1, 1])
    listing = cli.json("inspect", "f.h5")
    (tensor,) = listing["tensors"]
    assert {"format", "chunks", "compression", "stored_bytes"} <= tensor.pop("storage").keys()
    layout = {"version": 1, "padding": [1, 1, 1, 1]}
    assert (
        tensor.items()
        >= {
            "address": "f.h5:g/t",
            "name": "g/t",
            "shape": [2, 2],
            "dtype": "int8",
            "nbytes": 4,
            "attrs": {},
            "layout": layout,
        }.items()
    )
    assert {"address": "f.h5:g", "name": "g", "attrs": {}} in listing["groups"]
    assert listing["links"] == []


def test_a_file_that_will_not_open_does_not_hide_the_others(cli):
    np.save("a.npy", [1])
    listing = cli.json("inspect", "missing.npy", "a.npy", code=2)
    assert [tensor["address"] for tensor in listing["tensors"]] == ["a.npy"]
    assert "missing.npy" in listing["error"]["message"]


def test_patterns_and_exclusions(cli):
    np.savez("f.npz", **dict.fromkeys(["a/w", "a/b/w", "a/bias", "c"], 0))
    for words, expected in [
        (["f.npz:a/*"], ["a/w", "a/b/w", "a/bias"]),
        (["f.npz:*/w"], ["a/w"]),
        (["f.npz:**/w"], ["a/w", "a/b/w"]),
        (["f.npz:?", "--exclude", "a/b*"], ["a/w", "c"]),
    ]:
        assert [tensor["name"] for tensor in cli.json("inspect", *words)["tensors"]] == expected
    assert "f.npz:a/bias" in cli.fails("reduce", "f.npz")
