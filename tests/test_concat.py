import h5py
import numpy as np
import pytest

from tests.matrix import (
    STORAGES,
    assert_same_bits,
    cases,
    load_h5,
    result,
    save_h5,
    set_attrs,
    set_layout,
    store,
    stored_layout,
    values,
)


@pytest.mark.parametrize("storage", STORAGES)
def test_agrees_with_numpy(small_blocks, storage):
    for address, array, random in cases("concat", storage, specials=True):
        stack = not array.ndim or random.random() < 0.3
        axis = int(random.integers(-array.ndim - stack, array.ndim + stack))
        parts = [(address, array)]
        for number in range(random.choice([0, 2, 10])):
            shape = list(array.shape)
            if not stack:
                shape[axis] = int(random.integers(0, 5))
            parts.append(store(values(random, shape, array.dtype), random.choice(STORAGES), f"p{number}"))
        addresses, arrays = zip(*parts, strict=True)
        expected = (np.stack if stack else np.concatenate)(arrays, axis)
        words = ["concat", *addresses, "--axis", axis, *["--stack"] * stack]
        assert_same_bits(result(small_blocks, *words), expected)
        small_blocks(*words, "-o", "out.h5:t", "--force")
        assert_same_bits(load_h5("out.h5", "t"), expected)


@pytest.fixture
def shards():
    for number in (1, 2, 10):
        path = f"s{number}.h5"
        save_h5(path, g__temp=np.full((1, 2), number), rain=[number], station=[7, 8])
        set_attrs(path, "g/temp", units="K", day=number, limits=[0.0, np.nan])
        set_attrs(path, "/", site="north")


def test_whole_files_join_name_by_name_in_natural_order(cli, shards):
    outcome = cli("concat", "s*.h5", "--once", "station", "-o", "all.h5")
    assert "day" in outcome.err
    with h5py.File("all.h5") as file:
        assert file["g/temp"][...].tolist() == [[1, 1], [2, 2], [10, 10]]
        assert (file["rain"][...].tolist(), file["station"][...].tolist()) == ([1, 2, 10], [7, 8])
        assert (sorted(file["g/temp"].attrs), file.attrs["site"]) == (["limits", "units"], "north")


def test_a_name_pattern_joins_all_that_it_matches(cli):
    save_h5("f.h5", l0__out=[0], l0__other=[9], l1__out=[1])
    assert result(cli, "concat", "f.h5:*/out", "--stack").tolist() == [[0], [1]]


def test_dictionary_order_is_refused(cli, shards):
    line = ("concat", "s1.h5:rain", "s10.h5:rain", "s2.h5:rain", "-o", "out.npy")
    assert "'s*.h5:rain'" in cli.fails(*line)
    cli(*line, "--keep-order")
    assert np.load("out.npy").tolist() == [1, 10, 2]
    assert cli("concat", "s2.h5:rain", "s1.h5:rain", "-o", "other.npy").err == ""


def test_once_needs_equal_tensors(cli, shards):
    assert "s2.h5:rain is not equal" in cli.fails("concat", "s*.h5", "--once", "rain", "-o", "all.h5")


def test_a_name_that_one_shard_lacks(cli, shards):
    with h5py.File("s2.h5", "a") as file:
        del file["rain"]
    assert "s2.h5 has no tensor 'rain'" in cli.fails("concat", "s*.h5", "-o", "all.h5")
    assert cli.json("concat", "s*.h5", "--exclude", "rain", "-o", "all.h5")["written"] == [
        "all.h5:g/temp",
        "all.h5:station",
    ]


@pytest.mark.parametrize("attribute", [{"units": "degC"}])
def test_attributes_that_change_the_meaning_conflict(cli, shards, attribute):
    set_attrs("s2.h5", "g/temp", **attribute)
    (key,) = attribute
    message = cli.fails("concat", "s*.h5:g/temp", "-o", "all.h5")
    assert all(part in message for part in (key, "s2.h5", "--drop-conflicts"))
    cli("concat", "s*.h5:g/temp", "-o", "all.h5", "--drop-conflicts")
    assert key not in cli.json("inspect", "all.h5")["tensors"][0]["attrs"]


def test_quantization_is_kept_where_the_inputs_agree(cli):
    save_h5("f.h5", a=np.int8([4]), b=np.int8([4]), c=np.int8([4]))
    for name, point in zip("abc", (1, 1, 2), strict=True):
        set_layout("f.h5", name, fixed_point=point)
    cli("concat", "f.h5:a", "f.h5:b", "-o", "same.h5")
    assert stored_layout("same.h5", "a") == {"version": 1, "fixed_point": 1}
    cli("concat", "f.h5:*", "-o", "all.h5")
    assert load_h5("all.h5", "a").tolist() == [2, 2, 1]
    assert result(cli, "concat", "f.h5:*", "--dtype", "f32").tolist() == [2, 2, 1]


@pytest.mark.parametrize("suffix", ["npy", "h5"])
def test_a_rerun_needs_append(cli, suffix):
    for stem in "bc":
        cli("create", f"{stem}.{suffix}" + ":t" * (suffix == "h5"), "--shape", 1)
    words = ["concat", f"*.{suffix}", "-o", f"all.{suffix}"]
    cli(*words)
    assert "--append" in cli.fails(*words)
    assert "--append" in cli.fails(*words, "--force")
    cli(*words, "--append")
    assert cli.json("inspect", f"all.{suffix}")["tensors"][0]["shape"] == [4]


def test_the_input_that_differs_is_named(cli):
    for name, array in {"a": np.zeros((2, 3)), "b": np.zeros((2, 4)), "c": np.zeros((2, 3), np.int8)}.items():
        np.save(f"{name}.npy", array)
    assert "b.npy has the shape (2, 4)" in cli.fails("concat", "a.npy", "a.npy", "b.npy", "-o", "o.npy")
    assert "c.npy is int8" in cli.fails("concat", "a.npy", "c.npy", "-o", "o.npy")
    assert "--stack" in cli.fails("concat", "a.npy[0,0]", "a.npy[0,1]", "-o", "o.npy")
    assert result(cli, "concat", "a.npy", "c.npy", "--dtype", "f32").shape == (4, 3)


def test_strings_are_padded_to_the_longest(cli):
    np.save("a.npy", np.array(["a"]))
    np.save("b.npy", np.array(["bcd"]))
    cli("concat", "a.npy", "b.npy", "-o", "c.npy")
    assert np.load("c.npy").tolist() == ["a", "bcd"]


def test_a_float_dtype_joins_integers_with_floats_among_many(cli):
    np.savez("a.npz", t=np.float64([1.5]), steps=np.int64([1]))
    np.savez("b.npz", t=np.int32([2]), steps=np.int64([2]))
    cli("concat", "a.npz", "b.npz", "-o", "c.npz", "--dtype", "f32")
    assert {name: each.dtype.name for name, each in np.load("c.npz").items()} == {
        "t": "float32",
        "steps": "int64",
    }


def test_a_misspelt_once_is_an_error(cli):
    np.savez("a.npz", t=[1], station=[2])
    assert "--once staton matches no" in cli.fails(
        "concat", "a.npz", "a.npz", "-o", "b.npz", "--once", "staton"
    )
