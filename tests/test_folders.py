"""Folders as inputs and outputs."""

import json
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.core.nodes import TensorNode
from tests.destinations import tree
from tests.format_samples import assert_all_same, every_kind, listing
from tests.opening import open_container

safetensors = pytest.importorskip("safetensors.numpy")
A, B, C = (np.arange(6, dtype="f4").reshape(2, 3) + 10 * number for number in range(3))


def make_run(folder, last=C):
    os.makedirs(f"{folder}/block.1/empty")
    np.save(f"{folder}/layer10.npy", A)
    np.save(f"{folder}/layer2.npy", B)
    np.savez(f"{folder}/block.1/state.npz", m=A, v=last)
    with h5py.File(f"{folder}/taps.h5", "w") as file:
        file["g/t"] = B
        file["g"].attrs["step"] = 3
    Path(folder, "loss.csv").write_text("1,2\n")
    Path(folder, "block.1/README").write_text("words")
    return {"block.1/state/m": A, "block.1/state/v": last, "layer2": B, "layer10": A, "taps/g/t": B}


def make_shards(folder, stem="model"):
    homes = {"a": f"{stem}-1.safetensors", "b": f"{stem}-2.safetensors"}
    os.makedirs(folder, exist_ok=True)
    for (name, home), values in zip(homes.items(), (A, B), strict=True):
        safetensors.save_file({name: values}, f"{folder}/{home}")
    Path(folder, f"{stem}.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def test_every_tensor_file_is_named_by_its_path(cli):
    tensors = make_run("run")
    listed = listing(cli, "run")
    assert list(listed) == list(tensors)
    for name, values in tensors.items():
        for address in (listed[name]["address"], f"run:{name}", f"run/:{name}"):
            assert cli.json("print", address)["values"] == values.tolist()
    assert cli.json("print", "run/:layer2[1, 1:]")["values"] == B[1, 1:].tolist()
    assert list(listing(cli, "run:layer*")) == ["layer2", "layer10"]
    assert list(listing(cli, "run", "--exclude", "*.h5", "--exclude", "block.1")) == ["layer2", "layer10"]
    assert "layer2" in cli.fails("print", "run:layr2")
    notes = cli("copy", "run/", "all.npz").err
    assert notes.count("are skipped") == 1 and "loss.csv" in notes and "block.1/README" in notes
    assert_all_same(np.load("all.npz"), tensors)


def test_two_runs_pair_by_name(cli):
    make_run("a")
    make_run("b")
    make_run("c", last=C + 1)
    cli("diff", "a/", "b/")
    os.remove("c/layer2.npy")
    statuses = {each["name"]: each["status"] for each in cli.json("diff", "a/", "c/", code=1)["tensors"]}
    assert {name: status for name, status in statuses.items() if status != "equal"} == {
        "block.1/state/v": "different",
        "layer2": "extra",
    }
    cli("concat", "a", "b", "-o", "both.npz")
    assert np.array_equal(np.load("both.npz")["taps/g/t"], np.concatenate([B, B]))


def test_links_attributes_and_references_survive_a_copy(cli):
    os.mkdir("run")
    with h5py.File("run/x.h5", "w") as file:
        file["t"] = A
        file["u"], file["v"], file["w"] = file["t"], h5py.SoftLink("/t"), h5py.ExternalLink("/far.h5", "t")
        file.attrs["first"] = file["t"].ref
    os.symlink(".", "run/loop")
    cli("copy", "run", "all.h5")
    with h5py.File("all.h5") as file:
        assert file["x/u"] == file["x/t"] == file["x/v"] == file[file["x"].attrs["first"]]
        assert file.get("x/w", getlink=True).filename == "/far.h5"
    assert "far.h5 is missing" in cli.fails("copy", "run", "all.npz")
    cli("copy", "run", "all.npz", "--skip-unsupported")
    assert_all_same(np.load("all.npz"), {"x/t": A, "x/u": A, "x/v": A})
    cli("diff", "run:loop/x/v", "run/x.h5:t")


def test_a_tensor_in_a_folder_states_all_that_it_does_in_its_file():
    make_run("run")
    node = open_container("run").find("layer2")
    for name in (name for name in vars(TensorNode) if not name.startswith("_")):
        assert name in vars(node) or name in vars(type(node)), name


def test_scales_are_found_in_the_files_beside_a_tensor(cli):
    os.mkdir("run")
    np.save("run/w.npy", np.array([1, 2], "i1"))
    np.save("run/w_scale.npy", np.array([0.5, 4], "f4"))
    cli("copy", "run", "real.npz", "--scale", "{name}_scale", "--dtype", "f32")
    assert_all_same(np.load("real.npz"), {"w": np.array([0.5, 8], "f4")})


def test_files_that_would_share_a_name_keep_their_suffixes(cli):
    os.makedirs("run/b")
    for name in ("a", "b", "b/c", "a.npy.npy"):
        np.save(f"run/{name}", A)
    np.savez("run/a.npz", t=B)
    assert sorted(listing(cli, "run")) == ["a.npy", "a.npy.npy", "a.npz/t", "b.npy", "b/c"]
    cli("diff", "run/:a.npy", "run/a.npy")


def test_content_counts_and_hidden_files_and_other_zips_do_not(cli):
    os.makedirs("run/.git")
    for name in ("run/.git/x.npy", "run/._x.npy", "run/dump"):
        with open(name, "wb") as file:
            np.save(file, A)
    with zipfile.ZipFile("run/report.docx", "w") as archive:
        archive.writestr("word/document.xml", "")
    B.tofile("run/out.bin")
    assert list(listing(cli, "run")) == ["dump"]
    assert list(listing(cli, "run", "--raw-dtype", "f32", "--raw-shape", "2,3")) == ["dump", "out"]


@pytest.mark.parametrize("size", [0, 3, 130])
def test_a_damaged_file_is_never_passed_over(cli, size):
    make_run("run")
    os.truncate("run/layer2.npy", size)
    for words in (["check", "run"], ["diff", "run", "run"], ["copy", "run", "out.npz"]):
        outcome = cli(*words, code=2)
        assert "layer2.npy" in outcome.err + outcome.out
    assert listing(cli, "run")["layer2"]["error"]
    cli("check", "run", "--exclude", "layer2")


def test_a_folder_with_no_tensor(cli):
    os.mkdir("run")
    Path("run/x.csv").write_text("1,2\n")
    for words in (["inspect", "run"], ["check", "run"], ["diff", "run", "run"], ["copy", "run", "x.h5"]):
        assert "no tensor file" in cli.fails(*words)


def test_a_checkpoint_stands_for_its_folder(cli):
    os.mkdir("model")
    safetensors.save_file({"whole": C}, "model/model.safetensors")
    np.savez("model/optimizer.npz", m=A)
    assert list(listing(cli, "model")) == ["whole"]
    for line in (("check", "model"), ("diff", "model", "model/model.safetensors")):
        assert "optimizer.npz would not be read" in cli.fails(*line)
    os.rename("model/optimizer.npz", "model/tf_model.npz")
    assert "tf_model.npz" in cli("check", "model").err
    make_shards("model")
    assert "it holds both" in cli.fails("inspect", "model")
    os.remove("model/model.safetensors")
    assert list(listing(cli, "model/")) == ["a", "b"]
    cli("copy", "model:b", "out.npz:renamed")
    assert_all_same(np.load("out.npz"), {"renamed": B})
    os.remove("model/model-2.safetensors")
    assert "model-2.safetensors" in cli.fails("check", "model")


def test_shards_are_read_once_through_their_index(cli):
    make_shards("models", "first")
    assert list(listing(cli, "models")) == ["a", "b"]
    make_shards("models", "second")
    make_shards("models/step_5")
    assert list(listing(cli, "models")) == [
        f"{group}/{name}" for group in ("first", "second", "step_5/model") for name in "ab"
    ]


def test_a_pattern_takes_folders_only_where_it_matches_no_file(cli):
    make_run("run_1")
    make_run("run_2")
    assert len(cli.json("check", "run_*:layer2")["tensors"]) == 2
    np.save("run_3.npy", A)
    assert len(cli.json("check", "run_*")["tensors"]) == 1
    assert len(cli.json("check", "run_*/")["tensors"]) == 10


def test_a_folder_does_not_capture_a_file_with_a_colon(cli):
    make_run("run")
    cli("copy", "run/layer2.npy", "run:2.npy")
    assert np.array_equal(np.load("run:2.npy"), B)
    assert cli.json("print", "ru?:2.npy")["values"] == B.tolist()


def test_the_destination_may_lie_in_the_folder_that_is_read(cli):
    make_run("run")
    cli("copy", "run:taps", "run/taps.h5:again")
    assert cli.json("print", "run/taps.h5:again/g/t")["values"] == B.tolist()


def test_a_new_folder_has_a_file_for_each_tensor(small_blocks):
    tensors = every_kind()
    np.savez("x.npz", **tensors)
    small_blocks("copy", "x.npz", "new/out/")
    files = Path("new/out").rglob("*.npy")
    assert_all_same({str(path.relative_to("new/out"))[:-4]: np.load(path) for path in files}, tensors)
    small_blocks("diff", "new/out", "x.npz")
    small_blocks("create", "made/:a/b", "--shape", "2")
    assert np.load("made/a/b.npy").shape == (2,)
    assert sorted(os.listdir()) == ["made", "new", "x.npz"]


@pytest.mark.parametrize("name", ["../out", "a/../../out", ".hidden", "n" * 252])
def test_no_name_leads_out_of_the_folder(cli, name):
    np.savez("x.npz", **{name: A, "/abs/fine": B})
    assert "--skip-unsupported" in cli.fails("copy", "x.npz", "new/out/")
    assert os.listdir() == ["x.npz"]
    cli("copy", "x.npz", "out/", "--skip-unsupported")
    assert [name for name, data in tree().items() if data and name != "x.npz"] == ["out/abs/fine.npy"]


def test_a_failure_leaves_no_folder(cli):
    np.savez("x.npz", fine=[1], large=[1000])
    cli.fails("copy", "x.npz", "new/out/", "--dtype", "int8")
    np.savez("x.npz", **{"a.npy/b": A, "a": B})
    assert "clashes" in cli.fails("copy", "x.npz", "out/")
    assert os.listdir() == ["x.npz"]


def test_only_an_empty_folder_is_taken_as_new(cli, monkeypatch):
    np.savez("x.npz", a=A)
    os.mkdir("out", 0o750)
    with monkeypatch.context() as inside:
        inside.chdir("out")
        assert "current folder" in cli.fails("copy", "../x.npz", "./")
    cli("copy", "x.npz", "out/")
    assert os.listdir("out") == ["a.npy"] and os.stat("out").st_mode & 0o777 == 0o750
    assert "--overwrite" in cli.fails("copy", "x.npz", "out/", "--force")
    assert "out/a.npy" in cli.fails("copy", "x.npz:a[0]", "out/:a[1]")
