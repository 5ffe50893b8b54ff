"""The manual's jobs on checkpoints, on its own sample files, and on a published model."""

import os
import runpy
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.conftest import ROOT
from tests.models import assert_holds, metadata_of, saved

PAGE = (ROOT / "docs/guide-models.md").read_text(encoding="utf-8")


@pytest.fixture
def job(cli):
    """Runs the page's command that starts with these words."""
    shutil.copytree(ROOT / "samples/models", ".", dirs_exist_ok=True)
    shutil.copy("model.safetensors", "base.safetensors")

    def run(start):
        [line] = [line for line in PAGE.splitlines() if line.startswith(f"$ tensorcli {start}")]
        return cli.json(*shlex.split(line)[2:])

    return run


@pytest.fixture
def weights(job):
    return load_file("model.safetensors")


def test_parameters_by_module(job, weights):
    counts = {each["name"]: each["count"] for each in job("inspect")["modules"]}
    assert counts["model.layers"] == sum(value.size for name, value in weights.items() if "layers" in name)


@pytest.mark.parametrize(
    ("start", "path"),
    [("copy ddp.pt", "clean.safetensors"), ("concat", "merged.safetensors"), ("remove", "ckpt.safetensors")],
)
def test_jobs_that_give_the_model_back(job, weights, start, path):
    job(start)
    assert_holds(path, weights)
    assert metadata_of(path) == {"format": "pt"}


def test_the_average(cli, job, weights):
    job("reduce 'epoch_")
    for epoch in (1, 2, 3):
        cli("copy", f"epoch_{epoch}.pt:state_dict", f"{epoch}.npz")
    epochs = [np.load(f"{epoch}.npz") for epoch in (1, 2, 3)]
    means = {name: np.mean([each[name] for each in epochs], 0, float).astype("f4") for name in weights}
    assert_holds("soup.safetensors", means | {"steps": np.array(100)})
    assert metadata_of("soup.safetensors") == {"format": "pt"}


def test_the_difference(job, weights):
    job("transform tuned")
    tuned = load_file("tuned.safetensors")
    assert_holds("delta.safetensors", {name: tuned[name] - value for name, value in weights.items()})


def test_the_outliers(job, weights):
    def table(start):
        return {each["name"]: each["values"] for each in job(start)["tensors"]}

    assert table("reduce model") == {name: abs(value).max() for name, value in weights.items()}
    with h5py.File("acts.h5") as file:
        acts = {name: file[name][:].astype(float) for name in file}
    assert table("reduce acts") == {name: np.quantile(value, 0.999) for name, value in acts.items()}
    top = np.unravel_index(np.argsort(-acts["out"], None)[:10], acts["out"].shape)
    shown = job("sort")
    assert shown["coordinates"] == np.transpose(top).tolist()
    assert np.array_equal(np.float32(shown["values"]), acts["out"][top])


def test_the_error_of_quantizing(job, weights):
    stored = load_file("int8.safetensors")
    real = {name: stored[name].astype(float) * stored.get(f"{name}_scale", 1) for name in weights}
    errors = {each["name"]: each["max_abs"] for each in job("diff int8")["tensors"]}
    assert errors == {name: abs(real[name] - value).max() for name, value in weights.items()}


def test_the_samples_are_what_their_script_makes(cli):
    pytest.importorskip("torch")
    runpy.run_path(str(ROOT / "samples/make_models.py"))["main"](Path())
    assert sorted(os.listdir()) == sorted(os.listdir(ROOT / "samples/models"))
    for name in os.listdir():
        cli("diff", name, ROOT / "samples/models" / name, "--attrs")


@pytest.mark.skipif(os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="it downloads a model")
def test_a_published_model_averaged_and_one_merged_load_in_transformers(cli):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    state = {name: value.numpy() for name, value in model.state_dict().items()}

    def assert_loads(folder, expected):
        model.config.save_pretrained(folder)
        loaded, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values())
        for name, value in loaded.state_dict().items():
            np.testing.assert_array_equal(value.numpy(), expected[name], strict=True)

    for number in (0, 1):
        saved(f"run_{number}.safetensors", {name: value * (1 + 2 * number) for name, value in state.items()})
        halves = {
            name: value
            if "LayerNorm" in name
            else np.split(value, 2, int("output.dense.weight" in name))[number]
            for name, value in state.items()
        }
        saved(f"tp_{number}.safetensors", halves, {"format": "pt"})
    os.mkdir("soup")
    os.mkdir("merged")
    cli(
        "reduce",
        "run_*.safetensors",
        "--across",
        "--op",
        "mean",
        "--keep-dtypes",
        "-o",
        "soup/model.safetensors",
    )
    assert_loads(
        "soup", {name: np.mean([value, value * 3], 0, float).astype("f4") for name, value in state.items()}
    )
    rules = ("--axis", "*output.dense.weight=1", "--once", "*LayerNorm*")
    cli("concat", "tp_*.safetensors", "--by-name", *rules, "-o", "merged/model.safetensors")
    assert_loads("merged", state)
