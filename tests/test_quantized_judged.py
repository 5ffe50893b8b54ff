"""Each scheme, as its own library writes it and reads it back, on a CPU."""

import json
import os
import sys
import types
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tensorcli
from tests.quantized_files import write_config

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file


def original(shape=(64, 256)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 0.1


def judge(cli, parts, expected, config=None, *, near=None, rtol=0, name="weight"):
    """The parts read as the library's own values, and are near the weight that they were made of."""
    write_config("q", config)
    save_file({f"fc.{key}": part.contiguous() for key, part in parts.items()}, "q/model.safetensors")
    np.testing.assert_allclose(tensorcli.load(f"q:fc.{name}"), expected.float().numpy(), rtol, strict=True)
    save_file({f"fc.{name}": (expected if near is None else near).contiguous()}, "original.safetensors")
    cli("diff", "q/", "original.safetensors", "--any-dtype", "--table", "--max-rel-l2", "0.2")


@pytest.fixture
def bnb(monkeypatch):
    with monkeypatch.context() as patch:
        # With this package, its import would ask the hub for a faster kernel.
        patch.setitem(sys.modules, "kernels", None)
        return pytest.importorskip("bitsandbytes")


@pytest.mark.parametrize("storage", ["uint8", "bfloat16"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_bitsandbytes_in_4_bits(cli, bnb, kind, nested, storage):
    functional, weight = bnb.functional, original((200, 96))
    codes, state = functional.quantize_4bit(
        weight, quant_type=kind, compress_statistics=nested, quant_storage=getattr(torch, storage)
    )
    parts = {"weight": codes} | {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
    judge(cli, parts, functional.dequantize_4bit(codes, state), near=weight, rtol=1e-6)


def test_bitsandbytes_in_8_bits(cli, bnb):
    weight = original()
    layer = bnb.nn.Linear8bitLt(256, 64, bias=False, has_fp16_weights=False)
    layer.load_state_dict({"weight": weight})
    parts = layer.to("cpu").state_dict()
    judge(cli, parts, bnb.functional.int8_vectorwise_dequant(parts["weight"], parts["SCB"]), near=weight)


@pytest.mark.parametrize(
    "preset",
    [
        "W4A16",
        "W4A16_ASYM",
        "W8A16",
        "W8A8",
        "FP8",
        "FP8_DYNAMIC",
        "FP8_BLOCK",
        "NVFP4A16",
        "MXFP4A16",
        "MXFP8A16",
        "MXFP6A16",
        "3 bits",
    ],
)
def test_compressed_tensors(cli, preset):
    pytest.importorskip("compressed_tensors")
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.format import infer_module_format
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme("W4A16_ASYM" if preset == "3 bits" else preset, ["Linear"]).model_copy(
        deep=True
    )
    weight, stated = original((256, 256)), scheme.weights
    if preset == "3 bits":
        stated.num_bits = 3
    rows, columns = {
        "tensor": (256, 256),
        "channel": (1, 256),
        "block": stated.block_structure,
    }.get(stated.strategy, (1, stated.group_size))
    blocks = weight.reshape(256 // rows, rows, 256 // columns, columns)
    state = {"weight": weight}
    if stated.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        blocks.amin((1, 3)), blocks.amax((1, 3)), stated, state.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(infer_module_format(torch.nn.Linear, scheme).value)
    parts = compressor.compress(state, scheme)
    config = {"quant_method": "compressed-tensors", "config_groups": {"0": scheme.model_dump(mode="json")}}
    expected = compressor.decompress(parts, scheme)["weight"].detach()
    # It gives some formats in bfloat16 alone.
    rtol = 2.0**-8 if expected.dtype == torch.bfloat16 else 0
    judge(cli, parts, expected, config, near=None if preset == "3 bits" else weight, rtol=rtol)


@pytest.mark.parametrize("kind", ["blocks", "exponents", "float4"])
def test_the_fp8_of_transformers(cli, kind):
    dequantizer = pytest.importorskip("transformers.integrations.finegrained_fp8").Fp8Dequantize(None)
    codes, scales = (original((256, 384)) * 1000).to(torch.float8_e4m3fn), original((2, 3)).abs()
    if kind != "blocks":
        exponents = (original((256, 24) if kind == "float4" else (2, 3)) * 20 + 120).to(torch.uint8)
        scales = exponents.view(torch.float8_e8m0fnu)
    codes = codes.view(torch.int8) if kind == "float4" else codes
    expected = dequantizer._dequantize_one(codes, scales, torch.float32)
    judge(cli, {"weight": codes, "weight_scale_inv": scales}, expected)


def test_the_mxfp4_experts_of_transformers(cli):
    convert = pytest.importorskip("transformers.integrations.mxfp4").convert_moe_packed_tensors
    blocks = torch.randint(256, (3, 40, 2, 16), generator=torch.Generator().manual_seed(0)).to(torch.uint8)
    scales = (original((3, 40, 2)) * 20 + 120).to(torch.uint8)
    parts = {"down_proj_blocks": blocks, "down_proj_scales": scales}
    judge(cli, parts, convert(blocks, scales, dtype=torch.float32), name="down_proj")


def without_its_start(monkeypatch, package, *inner):
    """Let a package's modules be imported alone. Its `__init__` needs all that quantizing a model does."""
    if (spec := find_spec(package)) is None:
        pytest.skip(f"{package} is not installed")
    for name in (package, *(f"{package}.{each}" for each in inner)):
        module = types.ModuleType(name)
        module.__path__ = [os.path.join(spec.submodule_search_locations[0], *name.split(".")[1:])]
        monkeypatch.setitem(sys.modules, name, module)


def linear_with_grid(bits, size=32):
    """A layer, and the scale and zero point of each group of its inputs."""
    layer = torch.nn.Linear(256, 64, bias=False).requires_grad_(False)
    layer.weight.copy_(original())
    groups = layer.weight.reshape(64, -1, size)
    # The half step to spare keeps every code in range, which AWQ's packer takes for granted.
    scales = ((groups.amax(2) - groups.amin(2)) / (2**bits - 2)).half().float()
    return layer, scales, (-groups.amin(2) / scales).ceil().clamp(1, 2**bits - 1)


@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_the_gptq_packer_of_autoround(cli, monkeypatch, bits, version):
    without_its_start(monkeypatch, "auto_round", "utils")
    sys.modules["auto_round.utils"].get_packing_device = torch.device
    module = "qlinear_torch_zp" if version == "gptq" else "qlinear_torch"
    packer = import_module(f"auto_round_extension.torch.{module}").QuantLinear
    layer, scales, zeros = linear_with_grid(bits)
    packed = packer(bits, 32, 256, 64, False, g_idx=True)
    packed.device = "cpu"
    packed.pack(layer, scales, zeros, device="cpu")
    config = {"quant_method": "gptq", "bits": bits, "group_size": 32, "checkpoint_format": version}
    # It multiplies in float16.
    near = layer.weight if bits > 3 else None
    judge(cli, packed.state_dict(), packed(torch.eye(256)).T, config, near=near, rtol=2.0**-11)
    packed.g_idx = packed.g_idx[torch.randperm(256, generator=torch.Generator().manual_seed(0))]
    judge(cli, packed.state_dict(), packed(torch.eye(256)).T, config | {"desc_act": True}, rtol=2.0**-11)


def test_the_packer_of_autoawq(cli, monkeypatch):
    without_its_start(monkeypatch, "awq", "modules", "modules.linear")
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    layer, scales, zeros = linear_with_grid(4)
    packed = WQLinear_GEMM.from_linear(layer, 4, 32, scales=scales.T, zeros=zeros.T)
    expected = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 32).T
    config = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}
    judge(cli, packed.state_dict(), expected, config, near=layer.weight)


def test_the_nvfp4_of_modelopt(cli):
    tensors = pytest.importorskip("modelopt.torch.quantization.qtensor")
    codes, scales, second = tensors.NVFP4QTensor.quantize(weight := original(), 16)
    expected = codes.dequantize(torch.float32, scale=scales, double_scale=second, block_sizes={-1: 16})
    parts = {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": second}
    judge(cli, parts | {"input_scale": torch.ones(())}, expected, near=weight)


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_a_gpt2_as_transformers_quantizes_and_saves_it(cli, bnb, bits):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel
    model(transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2, n_positions=8)).save_pretrained("original")
    settings = transformers.BitsAndBytesConfig(**{bits: True}, bnb_4bit_quant_type="nf4")
    model.from_pretrained("original", quantization_config=settings, device_map="cpu").save_pretrained("q")
    assert "4 close" in cli("diff", "q/", "original/", "--any-dtype", "--table", "--max-rel-l2", "0.2").out


@pytest.mark.skipif(
    os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="TENSORCLI_REFERENCE_MODELS is not 1"
)
def test_a_published_model_gives_the_same_logits_once_converted(cli, bnb):
    transformers = pytest.importorskip("transformers")
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = load(name, quantization_config=settings, dtype=torch.bfloat16, device_map="cpu")
    model.save_pretrained("q", max_shard_size="4MB")
    published = pytest.importorskip("huggingface_hub").hf_hub_download(name, "model.safetensors")
    cli("diff", "q/", published, "--any-dtype", "--table", "--max-rel-l2", "0.2", "--exclude", "*_ids")
    cli("copy", "q/", "out/", "--dtype", "bf16")
    config = json.loads(Path("q/config.json").read_text())
    del config["quantization_config"]
    Path("out/config.json").write_text(json.dumps(config))
    ours, report = load("out", dtype=torch.bfloat16, output_loading_info=True)
    assert not (report["missing_keys"] or report["unexpected_keys"])
    tokens = torch.tensor([[101, 2054, 2003, 102], [101, 1037, 23435, 102]])
    with torch.no_grad():
        assert torch.equal(ours(tokens).logits, model.dequantize(torch.bfloat16)(tokens).logits)
