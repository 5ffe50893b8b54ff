"""Small models on the real hub, judged by the files that its own library downloads."""

import os

import pytest

pytestmark = pytest.mark.skipif(
    os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="TENSORCLI_REFERENCE_MODELS is not 1"
)


@pytest.mark.parametrize(
    ("repository", "path", "address"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors", ""),
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "/onnx/model.onnx"),
    ],
)
def test_a_model_equals_its_download(cli, repository, path, address):
    downloaded = pytest.importorskip("huggingface_hub").hf_hub_download(repository, path)
    verdict = cli.json("diff", f"hf://{repository}{address}", downloaded)
    assert verdict["ok"] and len(verdict["tensors"]) > 100


def test_one_layer_of_gpt2(cli):
    pytest.importorskip("huggingface_hub")
    layer = {each["name"]: each for each in cli.json("inspect", "hf://openai-community/gpt2:h.0")["tensors"]}
    assert layer["h.0.attn.c_attn.weight"]["shape"] == [768, 2304]
