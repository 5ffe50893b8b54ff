import json

import numpy as np
import pytest

from tests.matrix import (
    STORAGES,
    assert_same_bits,
    load_h5,
    save_h5,
    seeded,
    set_layout,
    store,
    stored_layout,
    values,
)


def load(address):
    return load_h5(*address.split(":")) if ":" in address else np.load(address)


def random_part(random, shape):
    items = []
    for length in shape:
        start, stop = sorted(random.integers(0, length + 1, 2).tolist())
        choices = [
            min(start, length - 1),
            slice(start, stop),
            slice(start, None, 2),
            slice(None, None, -1),
            slice(None),
        ]
        items.append(choices[random.integers(len(choices))])
    texts = (
        f"{i.start}:{i.stop}:{i.step}".replace("None", "") if isinstance(i, slice) else str(i) for i in items
    )
    return f"[{','.join(texts)}]", (*items, ...)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("words", [[], ["--add"], ["--add", "--in-place"]])
def test_changes_that_part_and_nothing_else(small_blocks, storage, words):
    random = seeded(storage, words)
    for shape in [(), (70,), (9, 11), (4, 5, 6), (3, 7, 4, 5)] * 2:
        dtype = random.choice(["int16", "uint64", "float16", "float32", "complex64"])
        address, expected = store(values(random, shape, dtype), storage)
        text, index = random_part(random, shape)
        source, patch = store(values(random, expected[index].shape, dtype), random.choice(STORAGES), "y")
        small_blocks("copy", source, address + text, *words)
        expected[index] = expected[index] + patch if words else patch
        assert_same_bits(load(address), expected)


@pytest.mark.parametrize("storage", ["c", "contiguous", "filtered"])
@pytest.mark.parametrize("words", [[], ["--in-place"]])
def test_overlapping_regions_of_one_file(small_blocks, storage, words):
    address, array = store(np.arange(600).reshape(200, 3), storage)
    small_blocks("copy", f"{address}[:-1]", f"{address}[1:]", "--add", *words)
    array[1:] += array[:-1].copy()
    assert_same_bits(load(address), array)


def test_into_takes_the_valid_region(cli):
    save_h5("f.h5", small=np.arange(20).reshape(4, 5), big=np.zeros((2, 6, 7), int))
    set_layout("f.h5", "small", padding=[1, 1, 1, 1], valid=[[1, 2], [0, 2]])
    set_layout("f.h5", "big", padding=[0, 0, 1, 2])
    cli("copy", "f.h5:small", "f.h5:big", "--into")
    expected = np.zeros((2, 6, 7), int)
    expected[0, :2, 2:5] = np.arange(20).reshape(4, 5)[1:3, 1:4]
    assert_same_bits(load_h5("f.h5", "big"), expected)
    assert stored_layout("f.h5", "big") == {
        "version": 1,
        "padding": [0, 0, 1, 2],
        "valid": [[0, 1], [1, 2], [0, 2]],
    }


def test_an_index_counts_from_the_first_unpadded_element(cli):
    np.save("a.npy", [[5]])
    np.save("b.npy", np.zeros((4, 4), int))
    cli("copy", "a.npy", "b.npy[1:2, :1]", "--padding", "2=1", "--valid", "2=0:1,1:2")
    assert np.argwhere(np.load("b.npy")).tolist() == [[2, 1]]


def test_add_is_exact_or_an_error(cli):
    np.save("a.npy", np.array([1, 100], np.int8))
    np.save("b.npy", np.array([1, 100], np.int8))
    assert "200 at index [1] does not fit int8" in cli.fails("copy", "a.npy", "b.npy", "--add")
    assert "does not fit" in cli.fails("copy", "a.npy", "b.npy", "--add", "--in-place")
    cli("copy", "a.npy", "b.npy", "--add", "--saturate")
    assert np.load("b.npy").tolist() == [2, 127]


def test_add_of_quantized_tensors_adds_real_values(cli):
    save_h5("f.h5", a=np.array([130], np.uint8), b=np.array([133], np.uint8))
    for name in "ab":
        set_layout("f.h5", name, scale=0.5, zero_point=128)
    cli("copy", "f.h5:a", "f.h5:b", "--add")
    assert cli.json("print", "f.h5:b")["values"] == [3.5]


def test_into_a_viewed_destination(cli):
    np.save("a.npy", np.array([1.5], np.float32))
    np.save("b.npy", np.zeros(2, "V2"))
    cli("copy", "a.npy", "b.npy[1:]", "--dtype", "bf16", "--view", "2=bf16", "--add")
    assert np.load("b.npy").view("u2").tolist() == [0, 0x3FC0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["a.npy", "b.npy[:2, 3:6]"], "3:6 goes past the end of axis 1, whose length is 5"),
        (["a.npy[0]", "b.npy[:2, :3]"], "nothing is broadcast"),
        (["b.npy", "a.npy", "--into"], "(4, 5), which does not fit in (2, 3)"),
        (["a.npy", "b.npy", "--into", "--dtype", "int8"], "--dtype int16"),
        (["a.npy", "b.npy", "--into", "--fixed-point", "2"], "quantization"),
        (["a.npy", "b.npy", "--into", "--channels", "1=3", "--channels", "2=5"], "3 channels"),
        (["a.npy", "c.npy", "--into"], "does not exist"),
        (["a.npy", "c.npy", "--padding", "2=1"], "--into"),
    ],
)
def test_refusals(cli, words, cause):
    np.save("a.npy", np.ones((2, 3), np.int16))
    np.save("b.npy", np.zeros((4, 5), np.int16))
    assert cause in cli.fails("copy", *words)


def test_arm_compute_library_copies(cli, reference_data):
    folder = reference_data / "acl"
    for case in json.loads((folder / "copy_cases.json").read_text()):
        source, target, expected = (
            np.load(folder / f"{case['name']}.{part}.npy") for part in ("src", "dst", "expected")
        )
        save_h5("f.h5", src=source, dst=target)
        words = [
            f"--{key}={number}={','.join(map(str, case[side][key]))}"
            for number, side in ((1, "src"), (2, "dst"))
            for key in ("padding", "valid")
        ]
        cli("copy", "f.h5:src", "f.h5:dst", "--into", *words)
        assert_same_bits(load_h5("f.h5", "dst"), expected)
        assert [f"{start}:{stop}" for start, stop in stored_layout("f.h5", "dst")["valid"]] == case[
            "valid_after"
        ]


def test_dlib_copies(cli, reference_data):
    folder = reference_data / "dlib"
    for case in json.loads((folder / "cases.json").read_text()):
        np.save("dest.npy", np.load(folder / f"{case['dest']}.npy"))
        for step in case["steps"]:
            source, target = (
                ",".join(
                    f"{at}:{at + count}"
                    for at, count in zip(*np.atleast_1d(step[key], step["count"]), strict=True)
                )
                for key in ("src_offset", "dest_offset")
            )
            cli(
                "copy",
                f"{folder / step['src']}.npy[:,{source}]",
                f"dest.npy[:,{target}]",
                *["--add"] * case["add_to"],
            )
        assert_same_bits(np.load("dest.npy"), np.load(folder / f"{case['expected']}.npy"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_a_float_sum_that_overflows(cli, dtype):
    largest = np.finfo(dtype).max
    np.save("a.npy", np.array([np.inf, 1, -largest], dtype))
    assert "at index [2] does not fit" in cli.fails("copy", "a.npy", "a.npy", "--add")
    cli("copy", "a.npy", "a.npy", "--add", "--saturate")
    assert np.load("a.npy").tolist() == [np.inf, 2, -largest]
