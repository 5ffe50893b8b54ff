import os
import shutil
import signal
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.ops.write import several
from tensorcli.storage.postponed import PostponedCommits
from tests.conftest import snapshot
from tests.forked import CHANGES, forked, kill_at_change, limit, listing_calls, signal_at_call
from tests.models import assert_holds, metadata_of, model, saved

each_format = pytest.mark.parametrize("suffix", ["h5", "npz", "safetensors"])


@pytest.fixture
def weights(cli, suffix):
    kept = model(0)
    saved(
        "all.safetensors",
        kept | {"optimizer.m": np.ones(1 << 15), "optimizer.v": np.ones(9)},
        {"format": "pt"},
    )
    cli("copy", "all.safetensors", f"c.{suffix}")
    return kept


@each_format
def test_the_rest_stays_and_the_space_comes_back(cli, suffix, weights):
    path = f"c.{suffix}"
    before = os.path.getsize(path)
    assert cli.json("remove", f"{path}:optimizer") == {
        "removed": [f"{path}:optimizer.m", f"{path}:optimizer.v"]
    }
    assert os.path.getsize(path) <= before - (8 << 15)
    cli("copy", path, "back.safetensors")
    assert_holds("back.safetensors", weights)
    assert suffix == "npz" or metadata_of("back.safetensors") == {"format": "pt"}


@each_format
def test_removing_everything_leaves_the_file(cli, suffix, weights):
    cli("remove", f"c.{suffix}:*")
    assert cli.json("inspect", f"c.{suffix}")["tensors"] == []


@pytest.mark.parametrize("suffix", ["npz"])
@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("c.npz", "never deletes a file"),
        ("c.npz:/", "never deletes a file"),
        ("c.npz:optimiser", "nothing called"),
        ("c.npz:embed.weight[0]", "whole tensors"),
        ("x.npy:x", "cannot change"),
        ("absent.npz:x", "absent.npz"),
    ],
)
def test_one_bad_address_leaves_every_file_as_it_was(cli, weights, address, words):
    np.save("x.npy", [1])
    assert words in cli.fails("remove", "all.safetensors:optimizer", address)


def test_links_attributes_and_storage_of_hdf5(cli):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file.attrs["run"] = 7
        file.create_dataset("g/t", data=np.arange(9), chunks=(4,), compression="gzip").attrs["units"] = "m"
        file.create_group("g/empty")
        file["twin"], file["soft"], file["broken"] = file["g/t"], h5py.SoftLink("/g/t"), h5py.SoftLink("/no")
        file["alias"] = h5py.SoftLink("/g")
    assert "behind a link" in cli.fails("remove", "a.h5:alias/t")
    outcome = cli("remove", "a.h5:g", "a.h5:broken", "a.h5:alias", "--json")
    assert sorted(outcome.json["removed"]) == ["a.h5:alias", "a.h5:broken", "a.h5:g/empty", "a.h5:g/t"]
    assert "a.h5:soft now leads nowhere" in outcome.err
    with h5py.File("a.h5") as file:
        twin = file["twin"]
        assert (sorted(file), file.attrs["run"], file.userblock_size) == (["soft", "twin"], 7, 512)
        assert (list(twin), twin.chunks, twin.compression, twin.attrs["units"]) == (
            [*range(9)],
            (4,),
            "gzip",
            "m",
        )


def test_several_files_at_once(cli):
    for number in (1, 2):
        np.savez(f"run{number}.npz", keep=[number], drop=[0])
    assert cli.json("remove", "run*.npz:drop")["removed"] == ["run1.npz:drop", "run2.npz:drop"]
    assert_holds("run2.npz", {"keep": np.array([2])})


def save_many(cli, suffix, count):
    np.savez("two.npz", keep=[1], drop=[0])
    cli("copy", "two.npz", f"one.{suffix}")
    os.mkdir("many")
    for number in range(count):
        shutil.copy(f"one.{suffix}", f"many/{number}.{suffix}")
    return f"many/*.{suffix}"


def names_in(cli, pattern):
    return Counter(each["name"].rpartition("/")[2] for each in cli.json("inspect", pattern)["tensors"])


@each_format
def test_more_files_than_may_be_open_change_all_or_none(cli, suffix):
    pattern, few = save_many(cli, suffix, 70), [limit("NOFILE", 64)]
    os.truncate(f"many/9.{suffix}", 40)
    before = snapshot()
    assert f"9.{suffix}" in forked("remove", f"{pattern}:drop", given=few, code=2).err
    assert snapshot() == before and len(os.listdir("many")) == 70
    shutil.copy(f"one.{suffix}", f"many/9.{suffix}")
    forked("remove", f"{pattern}:drop", given=few)
    assert names_in(cli, pattern) == {"keep": 70} and len(os.listdir("many")) == 70


@pytest.mark.parametrize(("suffix", "name"), [("h5", ":keep"), ("safetensors", "")])
def test_attr_too_changes_all_or_none_of_more_files_than_may_be_open(cli, suffix, name):
    address, few = save_many(cli, suffix, 70) + name, [limit("NOFILE", 64)]
    before = snapshot()
    assert "no attribute" in forked("attr", address, "units=K", "--delete", "x", given=few, code=2).err
    assert snapshot() == before
    forked("attr", address, "units=K", given=few)
    assert cli("attr", address, "--json").out.count('"K"') == 70 and len(os.listdir("many")) == 70


def test_a_file_that_is_written_while_its_draft_waits_stops_all(cli, monkeypatch):
    pattern, commit = save_many(cli, "npz", 3), PostponedCommits.commit
    monkeypatch.setattr(several, "_DESCRIPTORS_FOR_A_FILE", 1 << 62)
    monkeypatch.setattr(
        PostponedCommits, "commit", lambda self: np.savez("many/2.npz", new=[2]) or commit(self)
    )
    assert "another program wrote to many/2.npz" in cli("remove", f"{pattern}:drop", code=2).err
    assert names_in(cli, pattern) == {"keep": 2, "drop": 2, "new": 1} and len(os.listdir("many")) == 3


def test_after_a_kill_among_the_renames_the_same_command_does_the_rest(cli):
    pattern, few = save_many(cli, "npz", 12), [limit("NOFILE", 64)]
    calls = forked("remove", f"{pattern}:drop", given=[*few, listing_calls()]).out.split()
    shutil.rmtree("many")
    os.remove("one.npz")
    save_many(cli, "npz", 12)
    changes = [call for call in calls if call in CHANGES]
    moment = [at for at, call in enumerate(changes) if call == "replace"][-10]
    forked("remove", f"{pattern}:drop", given=[*few, kill_at_change(moment)], code=None)
    assert names_in(cli, pattern) == {"keep": 12, "drop": 10}
    assert "2 of the 12 files" in cli("remove", f"{pattern}:drop").err
    assert names_in(cli, pattern) == {"keep": 12} and len(os.listdir("many")) == 12


def lines(suffix):
    return [("remove", f"c.{suffix}:layers"), ("copy", f"c.{suffix}:optimizer", f"c.{suffix}", "--overwrite")]


@each_format
def test_a_failed_write_changes_nothing(suffix, weights):
    before = snapshot()
    for line in lines(suffix):
        forked(*line, given=[limit("FSIZE", 1 << 16)], code=2)
        assert snapshot() == before


@each_format
def test_a_kill_at_any_moment_leaves_the_old_file_or_the_new(suffix, weights):
    path = Path(f"c.{suffix}")
    old = path.read_bytes()
    for line in lines(suffix):
        calls = len(forked(*line, given=[listing_calls()]).out.split())
        new, seen = path.read_bytes(), set()
        for moment in np.linspace(0, calls - 1, 6).astype(int).tolist():
            path.write_bytes(old)
            forked(*line, given=[signal_at_call(signal.SIGKILL, moment)], code=None)
            seen.add(path.read_bytes())
        assert old in seen and seen <= {old, new}
        path.write_bytes(old)


@each_format
@pytest.mark.parametrize("name", ["model.bin", "model.npy", "model.hdf5", "model"])
def test_a_file_keeps_its_format_whatever_its_name(cli, suffix, name):
    np.savez("two.npz", keep=[1], drop=[0])
    cli("copy", "two.npz", f"c.{suffix}")
    os.rename(f"c.{suffix}", name)
    cli("remove", f"{name}:drop")
    (tensor,) = cli.json("inspect", name)["tensors"]
    assert (tensor["name"], tensor["storage"]["format"].lower()) == ("keep", suffix.replace("h5", "hdf5"))


def test_members_of_an_npz_that_cannot_be_read_stay(cli):
    np.savez_compressed("c.npz", drop=[0], config={"lr": 0.1}, keep=np.eye(2, 3, order="F"))
    with zipfile.ZipFile("c.npz", "a") as archive:
        archive.writestr("README.txt", "words")
    cli("remove", "c.npz:drop")
    with np.load("c.npz", allow_pickle=True) as file:
        assert list(file) == ["config", "keep", "README.txt"] and file["README.txt"] == b"words"
        assert file["config"].item() == {"lr": 0.1} and np.array_equal(file["keep"], np.eye(2, 3))


def test_a_virtual_dataset_does_not_become_a_copy(cli):
    with h5py.File("a.h5", "w") as file:
        file["data"], file["drop"], layout = [1], [0], h5py.VirtualLayout((1,), int)
        layout[:] = h5py.VirtualSource(".", "data", (1,))
        file.create_virtual_dataset("view", layout)
    assert "cannot keep a.h5:view as it is" in cli.fails("remove", "a.h5:drop")
    cli("remove", "a.h5:drop", "a.h5:view")


def test_a_shard_stays_true_to_its_index(cli):
    np.savez("two.npz", keep=[1], drop=[0])
    cli("copy", "two.npz", index := "m.safetensors.index.json")
    assert "--overwrite --exclude" in cli.fails("remove", "m-00001-of-00001.safetensors:drop")
    cli("copy", index, index, "--overwrite", "--exclude", "drop")
    assert [each["name"] for each in cli.json("inspect", index)["tensors"]] == ["keep"]


def test_names_that_addresses_cannot_spell_stay_as_they_are(cli):
    kept = {"/encoder//out": np.ones(1)}
    saved("c.safetensors", kept | {"drop": np.ones(1)})
    cli("remove", "c.safetensors:drop")
    assert b'"/encoder//out"' in Path("c.safetensors").read_bytes()
