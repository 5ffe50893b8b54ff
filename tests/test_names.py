"""Dotted groups, --rename, --common, --overwrite, and joining by name."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.models import assert_holds, metadata_of, model, saved


@pytest.fixture
def weights():
    return saved("m.safetensors", model(0), {"format": "pt"})


def names(cli, *arguments):
    return [each["name"] for each in cli.json("inspect", *arguments)["tensors"]]


@pytest.mark.parametrize("name", ["layers.1", "layers.1.", "lay*.1"])
def test_a_name_means_those_that_go_on_from_it_with_a_dot(cli, weights, name):
    assert names(cli, f"m.safetensors:{name}") == ["layers.1.fc.weight", "layers.1.norm"]


def test_a_name_that_exists_is_not_taken_for_a_prefix(cli):
    saved("m.safetensors", {"a": np.ones(1), "a.b": np.ones(2)})
    assert names(cli, "m.safetensors:a") == ["a"]


@pytest.mark.parametrize(
    ("destination", "prefix"), [("o.npz", "layers.1."), ("o.npz:block", "block."), ("o.npz:block/", "block/")]
)
def test_a_destination_name_replaces_the_prefix(cli, weights, destination, prefix):
    cli("copy", "m.safetensors:layers.1", destination)
    assert_holds("o.npz", {prefix + part: weights[f"layers.1.{part}"] for part in ("fc.weight", "norm")})


def test_dotted_groups_pair_by_the_rest_of_the_name(cli, weights):
    saved("n.safetensors", {name.replace("layers.1.", "h.7."): value for name, value in weights.items()})
    cli("diff", "m.safetensors:layers.1", "n.safetensors:h.7")
    cli("diff", "m.safetensors:layers.0", "n.safetensors:h.7", code=1)


@pytest.mark.parametrize(
    ("rules", "renamed"),
    [
        ([r"s/^layers\./h./"], "h.10.fc.weight"),
        ([r"s|\.|/|g"], "layers/10/fc/weight"),
        ([r"s,\.,_,"], "layers_10.fc.weight"),
        ([r"s/layers\.([0-9]+)/block\1_/"], "block10_.fc.weight"),
        ([r"s/LAYERS/my_&/i"], "my_layers.10.fc.weight"),
        ([r"s/layers/a\/b\&/"], "a/b&.10.fc.weight"),
        (["s/fc/dense/", "s/dense/linear/"], "layers.10.linear.weight"),
    ],
)
def test_rules_are_those_of_sed(cli, weights, rules, renamed):
    cli("copy", "m.safetensors", "o.npz", *(word for rule in rules for word in ("--rename", rule)))
    assert np.array_equal(np.load("o.npz")[renamed], weights["layers.10.fc.weight"])
    assert len(np.load("o.npz")) == len(weights)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("layers=h", "is not a rule"),
        ("s/a/b", "is not a rule"),
        ("s/a/b/c/", "take another mark"),
        ("s/(a/b/", "not a regular expression"),
        ("s/(a)/$1/", r"\1"),
        (r"s/\(a\)/\1/", "no such group"),
        ("s/[0-9]+/N/", "layers.N.fc.weight"),
        ("s/.*//", "with no name"),
        ("@absent.txt", "absent.txt"),
    ],
)
def test_a_bad_rule_is_refused(cli, weights, rule, words):
    assert words in cli.fails("copy", "m.safetensors", "o.npz", "--rename", rule)


def test_rules_from_a_file_as_notepad_saves_it(cli, weights):
    Path("rules.txt").write_bytes(b"\xef\xbb\xbf# ours\r\ns/^layers/h/\r\n\r\ns/embed/wte/ \r\n")
    assert {"h.0.norm", "wte.weight"} <= set(names(cli, "m.safetensors", "--rename", "@rules.txt"))
    Path("rules.txt").write_text("s/a/b/\noops\n")
    assert "rules.txt, line 2" in cli.fails("inspect", "m.safetensors", "--rename", "@rules.txt")


def test_a_rule_for_one_address(cli, weights):
    saved("ddp.safetensors", {f"module.{name}": value for name, value in weights.items()})
    cli("diff", "ddp.safetensors", "m.safetensors", code=1)
    assert not cli("diff", "ddp.safetensors", "m.safetensors", "--rename", r"s/^module\.//").err
    cli("diff", "ddp.safetensors", "m.safetensors", "--rename", "2=s/^/module./")


def test_groups_and_links_follow_their_tensors(cli):
    with h5py.File("a.h5", "w") as file:
        file["old/inner/t"] = [1, 2]
        file["old/inner"].attrs["kind"] = "inner"
        file["old/hard"], file["soft"] = file["old/inner/t"], h5py.SoftLink("old/inner/t")
    cli("copy", "a.h5", "b.h5", "--rename", "s/^old/new/")
    with h5py.File("b.h5") as file:
        assert sorted(file) == ["new", "soft"] and file["new/inner"].attrs["kind"] == "inner"
        assert file["soft"] == file["new/hard"] == file["new/inner/t"]
    assert "attributes are left out" in cli("copy", "a.h5", "c.h5", "--rename", "s|/|.|g").err
    assert sorted(h5py.File("c.h5")) == ["old.hard", "old.inner.t", "soft"]


@pytest.mark.parametrize(("rule", "name"), [("s/^inner/x/", "old/x/t"), ("s/^old/new/", "new/inner/t")])
def test_a_rule_starts_within_the_addressed_group_if_it_matches_there(cli, rule, name):
    with h5py.File("a.h5", "w") as file:
        file["old/inner/t"] = [1, 2]
    assert cli.json("copy", "a.h5:old", "b.h5", "--rename", rule)["written"] == [f"b.h5:{name}"]


def test_options_that_match_nothing_get_a_note(cli, weights):
    assert "'layers.*' would" in cli("copy", "m.safetensors", "a.npz", "--exclude", "layers").err
    assert "matches nothing" in cli("inspect", "m.safetensors", "--rename", "s/^module//").err
    assert not cli("inspect", "m.safetensors", "--exclude", "layers.*", "--rename", "s/embed/e/").err


def test_a_destination_has_no_wildcards(cli, weights):
    assert "--rename" in cli.fails("copy", "m.safetensors:layers.0.*", "r.safetensors:b0.*")
    assert "no wildcards" in cli.fails("copy", "m*.safetensors", "out_*.npz")


@pytest.mark.parametrize("suffix", ["h5", "npz", "safetensors"])
def test_overwrite_leaves_only_what_is_written_even_in_an_input(cli, weights, suffix):
    cli("copy", "m.safetensors", path := f"o.{suffix}")
    cli("copy", f"{path}:layers.1", path, "--overwrite", "--rename", "s/norm/gain/")
    cli("copy", path, "back.npz")
    expected = {
        "layers.1.fc.weight": weights["layers.1.fc.weight"],
        "layers.1.gain": weights["layers.1.norm"],
    }
    assert_holds("back.npz", expected)


@pytest.fixture
def halves(weights):
    for rank in (0, 1):
        parts = {
            name: value if "norm" in name else np.split(value, 2, int("fc" in name))[rank]
            for name, value in weights.items()
        }
        saved(f"tp_{rank}.safetensors", parts, {"format": "pt"})


def test_joining_by_name_with_an_axis_for_each_pattern(cli, weights, halves):
    rules = ("--axis", "0", "--axis", "*fc*=1", "--once", "*norm*")
    cli("concat", "tp_*.safetensors", "--by-name", *rules, "-o", "o.safetensors")
    assert_holds("o.safetensors", weights)
    assert metadata_of("o.safetensors") == {"format": "pt"}


def test_patterns_pair_by_name_on_request(cli, weights, halves):
    assert "--by-name" in cli("concat", "tp_*.safetensors:*fc*", "--axis", "1", "-o", "all.npy").err
    cli("concat", "tp_*.safetensors:*fc*", "--axis", "1", "--by-name", "-o", "o.npz")
    assert_holds("o.npz", {name: value for name, value in weights.items() if "fc" in name})


def test_once_takes_a_dotted_prefix(cli, weights):
    cli("concat", "m.safetensors", "m.safetensors", "--once", "layers", "-o", "o.npz")
    assert_holds("o.npz", weights | {"embed.weight": np.tile(weights["embed.weight"], (2, 1))})


def test_an_axis_for_names_that_are_not_there(cli, weights, halves):
    assert "matches no tensor" in cli.fails("concat", "tp_*.safetensors", "--axis", "*proj*=1", "-o", "o.npz")


def test_text_in_a_message_is_not_shown_as_bytes(cli):
    for name in ("days", "hours"):
        with h5py.File(f"{name}.h5", "w") as file:
            file["t"] = [1]
            file["t"].attrs["units"] = np.bytes_(name)
    assert "units is hours in" in cli.fails("concat", "days.h5", "hours.h5", "-o", "o.h5")
