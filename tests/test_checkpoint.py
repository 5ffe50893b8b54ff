"""A published checkpoint in float32."""

import os

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.format_samples import assert_all_same, listing

pytestmark = pytest.mark.skipif(
    os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="it downloads a model"
)


@pytest.fixture
def checkpoint():
    hub = pytest.importorskip("huggingface_hub")
    return hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")


def test_statistics_agree_with_numpy(cli, checkpoint):
    arrays, tensors = load_file(checkpoint), listing(cli, checkpoint, "--stats")
    assert sorted(tensors) == sorted(arrays)
    for name, array in arrays.items():
        wide = array.astype(np.float64)
        expected = {"min": wide.min(), "max": wide.max(), "mean": wide.mean(), "std": wide.std()}
        expected |= {"count": wide.size, "zeros": np.count_nonzero(wide == 0), "nan": 0}
        assert {key: tensors[name]["stats"][key] for key in expected} == pytest.approx(expected, rel=1e-9)


def test_a_copy_through_every_format_is_equal_at_each_step(cli, checkpoint):
    pytest.importorskip("zarr")
    source = checkpoint
    for copy in ("x.h5", "x.zarr", "x.npz", "x.safetensors"):
        cli("copy", source, copy)
        cli("diff", copy, checkpoint)
        source = copy
    assert_all_same(load_file(source), load_file(checkpoint))


def test_a_bfloat16_copy_is_within_one_step_and_not_equal(cli, checkpoint):
    cli("copy", checkpoint, "half.safetensors", "--dtype", "bf16")
    cli("diff", "half.safetensors", checkpoint, "--any-dtype", "--ulp", "1")
    cli("diff", "half.safetensors", checkpoint, "--any-dtype", code=1)
