"""Writing sharded checkpoints, and the metadata that their loaders need. safetensors is the judge."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.forked import CHANGES, forked, kill_at_change, listing_calls
from tests.format_samples import PADDED, assert_all_same, assert_same, fetch, noise, save_padded
from tests.pytorch_files import save

INDEX = "out/model.safetensors.index.json"
ARRAYS = {
    "z": noise("float32", (100,)),
    "a": noise("int8", (401,)),
    "large": noise("int64", (200,)),
    "m": noise("bool", (3,)),
}


@pytest.fixture(autouse=True)
def source(empty_folder):
    np.savez("x.npz", **ARRAYS)


def metadata(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def weight_map():
    return json.loads(Path(INDEX).read_text())["weight_map"]


def load_checkpoint():
    return {name: load_file(f"out/{file}")[name] for name, file in weight_map().items()}


def shard_names(count):
    return [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]


def test_tensors_fill_the_shards_in_order(cli, small_blocks):
    written = small_blocks.json("copy", "x.npz", INDEX, "--shard-size", "1K")["written"]
    assert written == [f"{INDEX}:{name}" for name in ARRAYS]
    first, second, third = shard_names(3)
    assert sorted(os.listdir("out")) == [first, second, third, "model.safetensors.index.json"]
    assert json.loads(Path(INDEX).read_text()) == {
        "metadata": {"total_size": 2404},
        "weight_map": {"z": first, "a": first, "large": second, "m": third},
    }
    assert_all_same(load_checkpoint(), ARRAYS)
    assert metadata(f"out/{third}") == {"format": "pt"}
    cli("diff", INDEX, "x.npz")


def test_a_layout_goes_into_the_shard_of_its_tensor(cli):
    real = save_padded()
    cli("copy", "padded.npy", INDEX, *PADDED)
    assert weight_map() == {"padded": shard_names(1)[0]}
    assert_same(fetch(cli, INDEX, "--dtype", "f64", "--region", "valid"), real)


def test_a_failure_leaves_nothing(cli):
    assert "large" in cli.fails(
        "copy", "x.npz", INDEX, "--shard-size", "1K", "--dtype", "int32", "--exclude", "z"
    )
    assert not Path("out").exists()


def test_what_is_there_is_replaced_only_when_that_is_asked_for(cli):
    cli("copy", "x.npz", INDEX)
    assert "--overwrite" in cli.fails("copy", "x.npz:a", f"{INDEX}:b", "--force")
    os.remove(INDEX)
    assert f"{shard_names(1)[0]} exists already" in cli.fails("copy", "x.npz", INDEX)
    cli("copy", "x.npz:a", INDEX, "--force")
    assert list(load_checkpoint()) == ["a"] and len(os.listdir("out")) == 2


@pytest.mark.parametrize(("size", "count"), [("1K", 3), ("1M", 1)])
def test_overwriting_removes_the_old_shards_and_nothing_else(cli, size, count):
    cli("copy", "x.npz", INDEX, "--shard-size", "1K")
    Path("out/config.json").write_text("{}")
    cli("copy", INDEX, INDEX, "--overwrite", "--shard-size", size, "--exclude", "z")
    assert sorted(os.listdir("out")) == ["config.json", *shard_names(count), "model.safetensors.index.json"]
    assert_all_same(load_checkpoint(), {name: ARRAYS[name] for name in ("a", "large", "m")})


def test_at_every_step_of_overwriting_the_checkpoint_is_the_old_or_the_new(cli, monkeypatch):
    np.savez("ones.npz", a=np.ones(99), b=np.ones(99))
    np.savez("twos.npz", a=np.full(99, 2.0), b=np.full(99, 2.0))
    cli("copy", "ones.npz", INDEX, "--shard-size", "1K")
    seen = []

    def observed(step):
        def run(*arguments, **keywords):
            step(*arguments, **keywords)
            seen.append(tuple(array[0] for array in load_checkpoint().values()))

        return run

    for name in ("replace", "unlink", "link"):
        monkeypatch.setattr(os, name, observed(getattr(os, name)))
    cli("copy", "twos.npz", INDEX, "--shard-size", "1K", "--overwrite")
    assert set(seen) == {(1, 1), (2, 2)} and seen == sorted(seen)


@pytest.mark.parametrize("old_size", [None, "1K", "1M"])
def test_after_a_kill_among_the_renames_the_same_command_works_and_leaves_no_stray(cli, old_size):
    words = ("copy", "x.npz", INDEX, "--shard-size", "1K", *(["--overwrite"] if old_size else []))

    def arrange():
        shutil.rmtree("out", ignore_errors=True)
        if old_size:
            cli("copy", "x.npz", INDEX, "--shard-size", old_size)

    arrange()
    calls = forked(*words, given=[listing_calls()]).out.split()
    moments = range(sum(call in CHANGES for call in calls))
    assert len(moments) > 4
    for moment in moments:
        arrange()
        forked(*words, given=[kill_at_change(moment)], code=-signal.SIGKILL)
        is_whole = os.path.exists(INDEX)
        if is_whole:
            assert_all_same(load_checkpoint(), ARRAYS)
        elif 0 < len(list(Path("out").glob("model-*"))) < 3:
            assert "of its 3 shards" in cli.fails("check", "out")
        cli(*words, code=2 if is_whole and not old_size else 0)
        assert sorted(os.listdir("out")) == [*shard_names(3), "model.safetensors.index.json"], moment
        assert_all_same(load_checkpoint(), ARRAYS)


def test_a_file_put_in_place_of_a_killed_writers_shard_is_not_taken_for_it(cli):
    words = ("copy", "x.npz", INDEX, "--shard-size", "1K")
    changes = [call for call in forked(*words, given=[listing_calls()]).out.split() if call in CHANGES]
    shutil.rmtree("out")
    forked(*words, given=[kill_at_change(changes.index("replace") + 1)], code=-signal.SIGKILL)
    theirs = Path("out", shard_names(3)[0])
    assert theirs.exists()
    theirs.write_text("mine")
    assert "exists already" in cli(*words, code=2).err and theirs.read_text() == "mine"


def test_without_hard_links_the_new_shards_keep_other_names(cli, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links here")

    cli("copy", "x.npz:a", INDEX)
    monkeypatch.setattr(os, "link", refuse)
    assert "model-v2-00001" in cli("copy", "x.npz", INDEX, "--overwrite").err
    assert_all_same(load_checkpoint(), ARRAYS)
    assert len(os.listdir("out")) == 2


def test_what_would_surprise(cli):
    os.mkdir("out")
    assert (
        "--shard-size does nothing" in cli("copy", "x.npz", "out/model.safetensors", "--shard-size", "1K").err
    )
    assert "model.safetensors would hide the shards" in cli.fails("copy", "x.npz", INDEX)
    assert "--shard-size" in cli.fails("copy", "x.npz", INDEX, "--shard-size", "5")


@pytest.mark.parametrize("address", ["x.pt", "x.pt:state_dict", "x.pt:state_dict/a[:2]", "x.safetensors:a*"])
def test_the_framework_goes_with_any_part_of_a_file(cli, address):
    save("x.pt", {"format": "mine", "state_dict": ARRAYS})
    save_file(ARRAYS, "x.safetensors", {"format": "pt", "title": "of the whole"})
    cli("copy", address, "part.safetensors")
    assert metadata("part.safetensors") == {"format": "pt"}


def test_a_file_keeps_its_own_framework_and_none_is_made_up(cli):
    save("x.pt", {"new": ARRAYS["a"]})
    save_file(ARRAYS, "flax.safetensors", {"format": "flax"})
    cli("copy", "x.pt", "flax.safetensors")
    cli("copy", "flax.safetensors:a", INDEX)
    assert metadata("flax.safetensors") == metadata(f"out/{shard_names(1)[0]}") == {"format": "flax"}
    cli("copy", "x.npz", "plain.safetensors")
    assert metadata("plain.safetensors") is None
