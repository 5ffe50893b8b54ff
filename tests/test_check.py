import shlex

import h5py
import numpy as np
import pytest

from tests.matrix import DTYPES, STORAGES, cases, result, save_h5, seeded, values


def failures(cli, *words):
    outcome = cli("check", *words, "--json", code=None)
    found = {
        each["rule"]: (each["count"], each["first_index"]) for each in outcome.json["tensors"][0]["failures"]
    }
    assert outcome.code == bool(found) == (not outcome.json["ok"])
    return found


@pytest.mark.parametrize("storage", STORAGES)
def test_agrees_with_numpy(small_blocks, storage):
    for address, array, _ in cases("check", storage, DTYPES[:-1], specials=True):
        if "[" in address and not array.size:
            continue
        wide = array.astype(float)
        masks = {"finite": ~np.isfinite(wide), "min": ~(wide >= -2.5), "max": ~(wide <= 0.5)}
        if array.ndim:
            later, earlier = wide[..., 1:], wide[..., :-1]
            masks["sorted"] = np.zeros(array.shape, bool)
            masks["sorted"][..., 1:] = (later < earlier) | (np.isnan(earlier) & ~np.isnan(later))
        expected = {
            rule: (mask.sum(), np.argwhere(mask)[0].tolist()) for rule, mask in masks.items() if mask.any()
        }
        assert (
            failures(small_blocks, address, "--finite", "--min", -2.5, "--max", 0.5, "--sorted") == expected
        )


def test_names_the_first_layer_that_went_bad(cli):
    layers = {f"layer{number}": np.zeros((3, 4)) for number in (9, 2, 10)}
    layers["layer2"][1, 2] = layers["layer2"][2, 0] = layers["layer10"][0, 0] = np.inf
    save_h5("run.h5", **layers)
    first_line = cli("check", "run.h5", code=1).out.splitlines()[0]
    assert "run.h5:layer2" in first_line
    assert "[1, 2]" in first_line


@pytest.mark.parametrize(
    ("array", "words", "rules"),
    [
        (np.float32([0.1]), ["--max", "0.1", "--min", "0.1"], []),
        (np.float16([np.inf]), ["--max", "1e9"], ["max"]),
        (np.float16([65504]), ["--max", "1e9"], []),
        (np.array([2**53 + 1]), ["--max", str(2**53)], ["max"]),
        (np.uint8([0, 255]), ["--min", "-1", "--max", "inf"], []),
        (np.uint8([255]), ["--min", "256"], ["min"]),
        (np.zeros((2, 3)), ["--shape", "*,3", "--dtype", "f64"], []),
        (np.zeros((2, 3)), ["--shape", "*", "--dtype", "f32"], ["shape", "dtype"]),
        (np.array([np.nan]), ["--shape", "1"], []),
        (np.array([complex(1, np.inf)]), [], ["finite"]),
    ],
)
def test_rules(cli, array, words, rules):
    np.save("x.npy", array)
    assert list(failures(cli, "x.npy", *words)) == rules


@pytest.mark.parametrize("direction", [[], ["--descending"]])
def test_what_sort_leaves_is_sorted(small_blocks, direction):
    np.save("x.npy", values(seeded(), (3, 70), "float32", specials=True))
    result(small_blocks, "sort", "x.npy", *direction)
    assert failures(small_blocks, "result.npy", "--sorted", *direction) == {}


def test_the_border_alone(cli):
    array = np.pad(np.ones((2, 2)), 1)
    array[1, 3] = 5
    np.save("x.npy", array)
    assert failures(cli, "x.npy", "--padding", 1, "--region", "padding", "--max", 0) == {"max": (1, [5])}


def test_tensors_without_numbers_are_passed_over(cli):
    save_h5("f.h5", note="text", t=[1.0])
    assert [tensor["name"] for tensor in cli.json("check", "f.h5")["tensors"]] == ["t"]
    assert "no tensor was checked" in cli.fails("check", "f.h5:note")


def test_it_never_vouches_for_what_it_did_not_see(cli):
    np.save("a.npy", [[1, np.nan]])
    with h5py.File("empty.h5", "w"), h5py.File("links.h5", "w") as file:
        file["ok"], file["near"], file["far"] = [1.0], h5py.SoftLink("ok"), h5py.ExternalLink("bad.h5", "x")
    assert "bad.h5 is missing" in cli.fails("check", "links.h5")
    assert not cli("check", "links.h5", "--exclude", "far").err
    assert "empty.h5 holds no tensor" in cli.fails("check", "links.h5", "empty.h5")
    for words in (["a.npy[5:]"], ["a.npy", "--region", "padding", "--max", 0]):
        assert "no tensor was checked" in cli.fails("check", *words)


def test_the_order_of_quantized_integers_beyond_float64(cli):
    np.save("a.npy", [2**62 + 1, 2**62])
    cli("check", "a.npy", "--sorted", "--fixed-point", 32, code=1)


def test_floats_inside_records_and_sequences_are_read(cli):
    records = np.zeros(3, [("id", "i4"), ("at", [("xy", "f4", 2)])])
    with h5py.File("f.h5", "w") as file:
        file["ok"], file["records"] = [1.0], records
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("f8"))[1] = [1.0, 2.0]
    assert len(cli.json("check", "f.h5")["tensors"]) == 3
    with h5py.File("f.h5", "a") as file:
        records["at"]["xy"][2, 1] = np.nan
        file["records"][...], file["ragged"][1] = records, [1.0, np.inf, 3.0]
    found = cli.json("check", "f.h5", code=1)["tensors"]
    firsts = {each["name"]: [failure["first_index"] for failure in each["failures"]] for each in found}
    assert firsts == {"ok": [], "ragged": [[1]], "records": [[2]]}
    assert "--field" in cli.fails("check", "f.h5", "--min", 0)


def test_what_is_passed_over_is_named_with_the_reason(cli):
    with h5py.File("f.h5", "w") as file:
        file["null"], file["long"], file["short"], file["text"] = (
            h5py.Empty("f4"),
            [1.0, 2.0],
            [np.nan],
            ["a", "b"],
        )
    assert {each["address"]: each["reason"] for each in cli.json("check", "f.h5[1:]")["skipped"]} == {
        "f.h5:null": "without values",
        "f.h5:short": "with no value selected",
        "f.h5:text": "without numbers",
    }
    assert "f.h5:short" in cli("diff", "f.h5[1:]", "f.h5[1:]").err
    assert "no tensor was checked" in cli.fails("check", "f.h5:null")


def test_bytes_that_may_be_floats_are_never_passed(cli):
    with h5py.File("f.h5", "w") as file:
        file["ok"], file["bf16"] = [1.0], np.uint16([0x7FC0]).view("V2")
    assert "--view bfloat16" in cli.fails("check", "f.h5")
    cli("check", "f.h5", "--view", "bfloat16", code=1)
    cli.fails("diff", "f.h5", "f.h5", "--no-equal-nan")


def test_says_when_the_order_is_only_by_name(cli):
    np.savez("run.npz", stem=[np.nan], head=[np.nan])
    cli("copy", "run.npz", "run.safetensors")
    for path, order, first in (("run.npz", "recorded", "stem"), ("run.safetensors", "name", "head")):
        text = cli("check", path, code=1).out
        assert text.startswith(f"FAIL {path}:{first}") and ("by name" in text) == (order == "name")
        assert cli.json("check", path, code=1)["order"] == order


@pytest.mark.parametrize(("index", "channels"), [("", []), ("[3:]", []), ("", ["--channels", 3])])
def test_a_stray_write_is_placed_in_its_buffer(cli, index, channels):
    array, at = np.zeros((4, 9, 3) if channels else (2, 9, 12), "i1"), [3, 5, 1] if channels else [1, 5, 11]
    array[tuple(at)] = 77
    np.save("x.npy", array)
    words = ["check", f"x.npy{index}", "--padding", 1, *channels, "--region", "padding", "--max", 0]
    assert cli.json(*words, code=1)["tensors"][0]["failures"][0]["buffer_index"] == at
    text = cli(*words, code=1).out
    assert f"77 at {at} of the buffer" in text and ">(77)<" in text
    assert "(77)" in cli(*shlex.split(text[text.index("tensorcli print") :].splitlines()[0])[1:]).out
