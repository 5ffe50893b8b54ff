"""A published ONNX export, and its weights as llama.cpp's own quantizer writes them."""

import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.model_files import check_regions, counting_reads, read_whole, sources_of
from tests.test_gguf import judged, save
from tests.test_onnx import check_model

pytestmark = pytest.mark.skipif(
    os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="TENSORCLI_REFERENCE_MODELS is not 1"
)
WIDTH = 256


def downloaded(name):
    return pytest.importorskip("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")


def llama(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["model.onnx", "model_quantized.onnx"])
def test_the_onnx_export_of_minilm(cli, name):
    path = downloaded(name)
    check_model(path)
    with counting_reads() as batches:
        cli("inspect", path)
    assert sum(batches) < os.path.getsize(path) / 10
    for copy in ("m.safetensors", "m.h5"):
        cli("copy", path, copy)
        cli("diff", path, copy)


def describe_llama(writer):
    writer.add_block_count(2)
    writer.add_context_length(128)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)


@pytest.fixture
def f16():
    """A small Llama. Its matrices are cut from MiniLM's, whose own rows are too short for K-quants."""
    parts = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    names = ["token_embd", "output", *(f"blk.{layer}.{part}" for layer in range(2) for part in parts)]
    trained = (source for name, source in sources_of(downloaded("model.onnx")).items() if "MatMul" in name)
    tensors = {
        f"{name}.weight": read_whole(source)[:WIDTH, :WIDTH].astype("f2")
        for name, source in zip(names, trained, strict=False)
    }
    return save("f16.gguf", {**tensors, "output_norm.weight": np.ones(WIDTH, "f4")}, describe_llama)


@pytest.mark.parametrize(
    ("recipe", "encoding"),
    [("Q4_K_M", "Q4_K"), ("Q3_K_M", "Q3_K"), ("Q5_K_M", "Q5_K")]
    + [(name, name) for name in ("Q2_K", "Q4_0", "Q5_1", "Q8_0", "IQ3_S", "IQ4_NL", "IQ4_XS", "TQ2_0")],
)
def test_what_llama_cpp_quantizes(cli, f16, recipe, encoding):
    llama("llama-quantize", f16, "q.gguf", recipe, "1")
    assert encoding in {each["storage"]["encoding"] for each in cli.json("inspect", "q.gguf")["tensors"]}
    tensors, sources = gguf.GGUFReader("q.gguf").tensors, sources_of("q.gguf")
    assert list(sources) == [each.name for each in tensors]
    for each in tensors:
        check_regions(sources[each.name], judged(each), count=2)
    # llama.cpp's own dequantizing is a second judge. It may fuse a product and a sum, and so round once less.
    llama("llama-quantize", "--allow-requantize", "q.gguf", "back.gguf", "F32", "1")
    cli("diff", "q.gguf", "back.gguf", "--atol", "1e-6")


def test_a_quantized_model_that_llama_cpp_splits_and_merges(cli, f16):
    llama("llama-quantize", f16, "q.gguf", "Q4_K_M", "1")
    llama("llama-gguf-split", "--split-max-tensors", "7", "q.gguf", "part")
    first, _, last = sorted(Path().glob("part-*.gguf"))
    llama("llama-gguf-split", "--merge", first, "merged.gguf")
    for path in (last, "merged.gguf"):
        cli("diff", path, "q.gguf")
    cli("diff", last, f16, "--any-dtype", "--atol", "0.15")
    cli("diff", last, f16, "--any-dtype", "--atol", "0.001", code=1)
