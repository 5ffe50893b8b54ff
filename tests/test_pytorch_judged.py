"""PyTorch files with torch as the judge, and a published model with transformers as the judge."""

import json
import os
import socket
import subprocess
import sys
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

from tensorcli.core.dtypes import named
from tensorcli.core.nodes import TensorNode
from tensorcli.core.regions import whole
from tests.format_samples import assert_all_same, assert_same, fetch, listing
from tests.opening import open_container

torch = pytest.importorskip("torch")

# torch calls TorchScript, its quantized tensors and more deprecated, but such files are still about.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
both_kinds = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
Pair = namedtuple("Pair", "first second")


class Tagged(torch.Tensor):
    pass


def save(value, is_zip=True, path="x.pt", **options):
    torch.save(value, path, _use_new_zipfile_serialization=is_zip, **options)


def as_array(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
    data = torch.empty(plain.shape, dtype=plain.dtype).copy_(plain).view(torch.uint8).numpy()
    return data.view(named(str(tensor.dtype).removeprefix("torch."))).reshape(tensor.shape)


def arrays_in(value, name=""):
    if isinstance(value, torch.Tensor):
        return {name: as_array(value)}
    members = value.items() if isinstance(value, dict) else ()
    members = enumerate(value) if isinstance(value, list | tuple) else members
    return {n: a for key, each in members for n, a in arrays_in(each, f"{name}/{key}".lstrip("/")).items()}


def read(path):
    container = open_container(path)
    nodes = [node for node in container.walk(container.find("")) if isinstance(node, TensorNode)]
    return {node.name * container.has_names: node.open().load(whole(node.shape)) for node in nodes}


def assert_read_as(path, value):
    found, expected = read(path), arrays_in(value)
    assert list(found) == list(expected)
    assert_all_same(found, expected)


def network():
    torch.manual_seed(0)
    layers = OrderedDict(conv=torch.nn.Conv2d(2, 3, 2), norm=torch.nn.BatchNorm2d(3), flat=torch.nn.Flatten())
    return torch.nn.Sequential(layers | {"head": torch.nn.Sequential(torch.nn.Linear(12, 2, bias=False))})


@both_kinds
@pytest.mark.parametrize("protocol", [2, 5])
def test_every_dtype_and_view(is_zip, protocol):
    bits = torch.arange(256, dtype=torch.uint8).repeat(3)
    names = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 uint32 uint64 complex64"
    names += " complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
    value = {name: bits.clone().view(getattr(torch, name)).reshape(4, -1)[1:, ::2] for name in names.split()}
    x, z = torch.randn(4, 5, 6, 7), torch.randn(3, 4, dtype=torch.complex64)
    value |= {"bool": x > 0, "permuted": x.permute(2, 0, 3, 1), "row": x[1, 2], "one": x[1, 2, 3, 4]}
    value |= {"expanded": x[0, :, :1].expand(2, 5, 3, 7), "windows": x.unfold(3, 3, 2), "empty": x[4:]}
    value |= {"diagonal": x.diagonal(0, 1, 2), "last": x.contiguous(memory_format=torch.channels_last)}
    value |= {"conj": z.conj(), "adjoint": z.mH, "neg": x._neg_view()}
    value |= {"parameter": torch.nn.Parameter(x[0]), "subclass": x[1].as_subclass(Tagged), "pair": Pair(z, x)}
    value["parameter"].note = "with state"
    save(value, is_zip, pickle_protocol=protocol)
    assert_read_as("x.pt", value)


@both_kinds
def test_a_training_checkpoint(cli, is_zip):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(4, 2, 3, 3)).sum().backward()
    optimizer.step()
    value = {"epoch": 3, "state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}
    save(value | {"rng": np.random.RandomState(0).get_state()[0], "loss": np.float64(0.5)}, is_zip)
    assert_read_as("x.pt", value)
    assert open_container("x.pt").find("").attrs() == {"epoch": 3, "rng": "MT19937", "loss": 0.5}
    cli("copy", "x.pt:state_dict/conv.weight", "half.npy", "--dtype", "f16")
    assert_same(np.load("half.npy"), as_array(model.conv.weight.half()))


@both_kinds
def test_a_pickled_module(is_zip):
    model = torch.nn.ModuleDict({"net": network(), "lstm": torch.nn.LSTM(2, 3)})
    save(model, is_zip)
    assert_read_as("x.pt", model.state_dict())


def test_torchscript():
    model, x = network().eval(), torch.randn(1, 2, 3, 3)
    for script in (torch.jit.script(model), torch.jit.trace(model, x)):
        script.save("x.pt")
        assert_read_as("x.pt", model.state_dict())
    torch.jit.freeze(script).save("frozen.pt")
    constants = torch.jit.load("frozen.pt").code_with_constants[1].const_mapping
    expected = {f"CONSTANTS.{name}": value for name, value in constants.items()}
    assert len(expected) == 3
    assert_read_as("frozen.pt", expected)


@both_kinds
@pytest.mark.parametrize("dtype", ["qint8", "quint8", "qint32"])
def test_quantized_tensors(cli, is_zip, dtype):
    x, scales, points = torch.randn(3, 40, 5), torch.rand(40) / 9 + 0.01, torch.arange(40)
    value = {
        "whole": torch.quantize_per_tensor(x, 0.03, 7, getattr(torch, dtype)),
        "channels": torch.quantize_per_channel(x, scales.double() / 3, points, 1, getattr(torch, dtype)),
        "float_points": torch.quantize_per_channel(x, scales, points / 3, 1, torch.quint8),
    }
    save(value, is_zip)
    assert_same(fetch(cli, "x.pt:whole", "--stored"), value["whole"].int_repr().numpy())
    # torch rounds this scale to float32 first.
    np.testing.assert_allclose(fetch(cli, "x.pt:whole", "--dtype", "f32"), value["whole"].dequantize(), 2e-7)
    for name in ("channels", "float_points"):
        assert_same(fetch(cli, f"x.pt:{name}"), value[name].dequantize().numpy())


def test_tensors_without_plain_values_are_listed_with_the_reason(cli):
    x = torch.eye(4, 6)
    sparse = {"coo": x.to_sparse(), "csr": x.to_sparse_csr(), "bsc": x.to_sparse_bsc((2, 2))}
    save(sparse | {"meta": x.to("meta"), "nested": torch.nested.nested_tensor([x, x[1:]])})
    listed = listing(cli, "x.pt")
    for name in sparse:
        assert (listed[name]["shape"], listed[name]["dtype"]) == ([4, 6], "float32")
        assert "sparse" in listed[name]["error"]
    assert all(name in listed[name]["error"] for name in ("meta", "nested"))


def test_a_file_without_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        save(value := {"w": torch.randn(50)})
    finally:
        torch.serialization.set_crc32_options(True)
    assert_read_as("x.pt", value)


def test_files_that_other_software_wrote(cli, reference_data):
    paths = sorted((reference_data / "more-formats/pytorch").iterdir())
    assert paths
    for path in paths:
        is_script = path.name == "tch_foo.pt"
        assert_read_as(
            path, torch.jit.load(path).state_dict() if is_script else torch.load(path, weights_only=False)
        )
        cli("inspect", path, "--stats", "--attrs")


@pytest.mark.skipif(os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="it downloads a model")
def test_a_published_model_there_and_back(cli):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    state = model.state_dict()
    for is_zip in (False, True):
        save({"epoch": 3, "state_dict": state}, is_zip)
        assert_read_as("x.pt", {"state_dict": state})
        save(model, is_zip, "module.pt")
        found = read("module.pt")
        assert_all_same({name: found[name] for name in state}, arrays_in(state))
    index = "out/model.safetensors.index.json"
    cli("copy", "x.pt:state_dict", index, "--dtype", "bf16", "--shard-size", "10M")
    with open(index) as file:
        assert len(set(json.load(file)["weight_map"].values())) > 2
    model.config.save_pretrained("out")
    loaded, report = transformers.AutoModel.from_pretrained(
        "out", dtype=torch.bfloat16, output_loading_info=True
    )
    assert not any(report.values())
    assert_all_same(arrays_in(loaded.state_dict()), arrays_in(model.bfloat16().state_dict()))


@pytest.mark.parametrize("kind", [torch.nn.Parameter, torch.Tensor.clone])
def test_a_tensor_that_another_keeps_as_a_field_is_not_passed_over(kind):
    weight = kind(torch.ones(2))
    weight.main_grad, weight.label = torch.arange(3.0), "first"
    save({"layer": {"w": weight}})
    assert_read_as("x.pt", {"layer/w": weight, "layer/w.main_grad": weight.main_grad})
    save(weight)
    assert_read_as("x.pt", {"value": weight, "value.main_grad": weight.main_grad})


def test_a_masked_array_is_not_passed_over(cli):
    save({"ok": torch.ones(2), "masked": np.ma.array([np.nan, 1], mask=[0, 1])})
    assert "masked: it is a masked array" in cli.fails("check", "x.pt")


@pytest.mark.slow
def test_a_checkpoint_of_two_ranks_equals_the_state_that_was_spread_over_them(cli, small_blocks):
    from tests.distributed_ranks import RANKS, state

    command, loopback = (
        [sys.executable, "-m", "tests.distributed_ranks"],
        {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
    )
    ranks = [subprocess.Popen([*command, str(rank)], env=os.environ | loopback) for rank in range(RANKS)]
    try:
        assert [each.wait(200) for each in ranks] == [0] * RANKS
    finally:
        for each in ranks:
            each.kill()
    save(state())
    assert_all_same(read("run/step.100/.metadata"), arrays_in(state()))
    small_blocks("diff", "run/step.100", "x.pt", "--attrs")
    assert_same(fetch(cli, "rank1.pt:everywhere"), as_array(state()["model"]["everywhere"]))
    for name in ("rows.weight", "summand"):
        assert "only the part that one rank held" in cli.fails("print", f"rank1.pt:{name}")


@both_kinds
def test_saving_twice_to_one_open_file(is_zip):
    values = [{"first": torch.tensor([torch.nan])}, torch.arange(3)]
    with open("x.pt", "wb") as file:
        for value in values:
            save(value, is_zip, file)
    assert_all_same(read("x.pt"), arrays_in(values))


def test_an_exported_program_and_a_save_that_failed_are_called_that(cli):
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),)), "x.pt2")
    assert "torch.export" in cli.fails("inspect", "x.pt2")
    with pytest.raises(Exception, match="lambda"):
        save({"w": torch.ones(2), "f": lambda: 0})
    assert "when it fails" in cli.fails("inspect", "x.pt")
