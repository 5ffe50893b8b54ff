"""`git-diff`, as git runs it."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.conftest import COMMAND
from tests.matrix import seeded


def git(*words):
    settings = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")} | settings
    return subprocess.run(["git", *words], env=environment, capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_changed_added_deleted_and_renamed_checkpoints():
    def weights(seed):
        return {"fc.weight": seeded(seed).normal(size=(30, 40)).astype("f4"), "fc.bias": np.ones(4, "f4")}

    git("init")
    git("config", "diff.tensors.command", shlex.join([*COMMAND, "git-diff", "--"]))
    Path(".gitattributes").write_text("*.safetensors diff=tensors\n")
    for name in ("-changed", "deleted", "old name"):
        save_file(weights(name), f"{name}.safetensors")
    git("add", ".")
    before = git("write-tree").strip()
    tuned = weights("-changed")
    save_file({**tuned, "fc.weight": tuned["fc.weight"] * 1.25, "head": np.ones(2)}, "-changed.safetensors")
    save_file(weights("added"), "added.safetensors")
    os.remove("deleted.safetensors")
    os.rename("old name.safetensors", "new name.safetensors")
    git("add", ".")
    shown = [
        [" ".join(line.split()) for line in part.splitlines()]
        for part in git("diff", "-M", before).split("\n\n")
    ]
    changed, added, deleted, renamed = filter(None, shown)
    assert changed[0] == "-changed.safetensors: 1 unchanged, 1 changed, 1 added"
    assert changed[2].startswith("changed fc.weight 0.25 ") and changed[3] == "added head (2,) float64"
    assert added[0] == "added.safetensors (added): 2 added" and "added fc.weight (30, 40) float32" in added
    assert deleted[0] == "deleted.safetensors (deleted): 2 removed"
    assert renamed == ["old name.safetensors → new name.safetensors (renamed): 2 unchanged"]
    before = git("write-tree").strip()
    shutil.copy("added.safetensors", "twin.safetensors")
    git("add", ".")
    git("update-index", "--chmod=+x", "new name.safetensors")
    shown = git("diff", "--cached", "--find-copies-harder", before)
    assert "twin.safetensors (copied): 2 unchanged" in shown and "(mode 100644 → 100755)" in shown


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_goes_on_past_versions_that_cannot_be_read():
    onnx = pytest.importorskip("onnx")

    def save_all(value):
        weight = onnx.numpy_helper.from_array(np.full(999, value, "f4"), "w")
        model = onnx.helper.make_model(
            onnx.helper.make_graph([], "g", [], [], [weight]), doc_string=str(value)
        )
        onnx.save(model, "a.onnx", save_as_external_data=True, location=f"{value}.data")
        for name in "bc":
            np.save(f"{name}.npy", np.full(9, value))

    git("init")
    git("config", "diff.tensors.command", shlex.join([*COMMAND, "git-diff", "--"]))
    Path(".gitattributes").write_text("*.onnx diff=tensors\n*.npy diff=tensors\n")
    save_all(1)
    git("add", "*.onnx", "*.npy")
    save_all(2)
    os.truncate("b.npy", 140)
    external, cut, sound = (" ".join(part.split()) for part in git("diff").strip().split("\n\n"))
    assert external.startswith("a.onnx: not compared: the old a.onnx") and "1.data" in external
    assert cut.startswith("b.npy: not compared: the new b.npy") and "truncated" in cut
    assert sound.startswith("c.npy: 1 changed")


def arguments(old, new, path="w.npy"):
    return ["git-diff", path, old, ".", "100644", new, ".", "100644"]


def test_a_change_of_type_shape_or_attribute_is_a_change(cli):
    np.save("Xy12_w.npy", np.ones(3, "f4"))
    for array, remark in (
        (np.ones(3, "f2"), "float32 → float16"),
        (np.ones(2, "f4"), "(3,) float32 → (2,) float32"),
    ):
        np.save("Ab34_w.npy", array)
        row = cli(*arguments("Xy12_w.npy", "Ab34_w.npy")).out.strip().splitlines()[-1]
        assert row.startswith("changed  w ") and row.endswith(remark)
    for path in ("old", "new"):
        save_file({"w": np.ones(1)}, path, {"step": path})
    assert "step is new" in cli(*arguments("old", "new")).out


def test_what_cannot_be_read_is_named(cli):
    Path("tmp_m.safetensors").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    )
    message = cli.json(*arguments("tmp_m.safetensors", os.devnull, "m.safetensors"))["error"]["message"]
    assert "the old m.safetensors" in message and "Git LFS pointer" in message
    assert "tensorcli diff" in cli.fails("git-diff", "a.npy", "b.npy")
    Path("dump.bin").write_bytes(bytes(range(200, 208)))
    assert ".gitattributes" in cli(*arguments("dump.bin", os.devnull, "dump.bin")).out
    assert "unmerged" in cli("git-diff", "a.npy").out
