"""Reading PyTorch files, on inputs that are made without torch."""

import argparse
import io
import json
import pickle
import random
import sys
import zipfile
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path, PurePosixPath

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from tensorcli.core.dtypes import named
from tensorcli.core.regions import whole
from tensorcli.storage.local import LocalFile
from tests.format_samples import assert_same, every_kind, every_pattern, fetch, listing, noise, replace_bytes
from tests.opening import open_container
from tests.pytorch_files import (
    Call,
    Name,
    NumPy,
    Storage,
    members_of,
    module,
    save,
    save_sharded,
    tensor,
    view,
    write_zip,
)

pytest_plugins = ["tests.engine_rigs"]

WAYS = {
    "zip": {},
    "legacy": {"legacy": True},
    "legacy, protocol 1": {"legacy": True, "protocol": 1},
    "protocol 5": {"protocol": 5},
    "big-endian": {"big_endian": True},
    "deflated": {"compression": zipfile.ZIP_DEFLATED},
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
both_kinds = pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])
W = np.arange(6, dtype=np.float32).reshape(2, 3)


def loaded(node):
    source = node.open()
    return source.load(whole(source.shape))


def attributes(path, group=""):
    return dict(open_container(path).find(group).attrs())


@pytest.fixture
def reads(monkeypatch):
    """The size of each range that is read from a file."""
    sizes, read_ranges = [], LocalFile.read_ranges

    def counting(self, ranges):
        ranges = list(ranges)
        sizes.extend(len(buffer) for _, buffer in ranges)
        read_ranges(self, ranges)

    monkeypatch.setattr(LocalFile, "read_ranges", counting)
    return sizes


@each_way
def test_every_type_and_shape_reads_to_the_bit(cli, way):
    arrays = every_kind() | {name: every_pattern(name) for name in ("bfloat16", "float8_e4m3fn")}
    save("x.pt", arrays, **way)
    assert list(listing(cli, "x.pt")) == list(arrays)
    container = open_container("x.pt")
    for name, array in arrays.items():
        assert_same(loaded(container.find(name)), array)
    assert_same(fetch(cli, "x.pt:deep/er/tensor[1, ::-1, 2:]"), arrays["deep/er/tensor"][1, ::-1, 2:])


@both_kinds
@pytest.mark.parametrize("name", ["x.pth", "x.ckpt", "pytorch_model.bin", "x.pth.tar"])
def test_a_file_is_known_by_its_content(cli, name, legacy):
    save(name, {"w": W}, legacy=legacy)
    assert_same(fetch(cli, name), W)


def test_a_checkpoint_is_groups_in_their_own_order_with_attributes(cli):
    optimizer = {"state": {1: {"exp_avg": W}, 0: {"exp_avg": W + 1}}, "groups": [{"betas": (0.9, 0.99)}]}
    state = OrderedDict(z=W, a=W)
    state._metadata = {"": {"version": 1}}
    save("x.ckpt", {"epoch": 3, "state_dict": state, "optimizer": optimizer, "mixed": [7, W], "none": None})
    names = [
        "state_dict/z",
        "state_dict/a",
        "optimizer/state/1/exp_avg",
        "optimizer/state/0/exp_avg",
        "mixed/1",
    ]
    assert list(listing(cli, "x.ckpt")) == names
    assert attributes("x.ckpt") == {"epoch": 3, "none": None}
    assert attributes("x.ckpt", "optimizer/groups/0") == {"betas": [0.9, 0.99]}
    assert (attributes("x.ckpt", "mixed"), attributes("x.ckpt", "state_dict")) == ({"0": 7}, {})
    assert_same(fetch(cli, "x.ckpt:optimizer/state/0/exp_avg"), W + 1)


@pytest.mark.parametrize("protocol", range(1, 6))
def test_plain_values_that_are_pickled_as_calls(cli, protocol):
    same = {"bytes": b"\xff\0", "empty": b"", "z": 1 + 2j, "big": 10**700, "long": "é" * 5000}
    same |= {"blob": b"\xfe" * 5000, "loss": np.float32(0.25), "word": np.str_("ab")}
    others = {
        "set": ({3}, [3]),
        "frozen": (frozenset([3]), [3]),
        "buffer": (bytearray(b"a\xff"), b"a\xff"),
        "path": (PurePosixPath("/runs/a"), "/runs/a"),
        "device": (Call("torch.device", "cuda", 1), "cuda:1"),
        "size": (Call("torch.Size", (2, 3)), [2, 3]),
        "dtype": (Name("torch.float16"), "torch.float16"),
    }
    groups = {"args": argparse.Namespace(a=1), "counts": Counter("a"), "default": defaultdict(int, a=1)}
    save(
        "x.pt",
        same | {key: saved for key, (saved, _) in others.items()} | groups | {"w": W},
        protocol=protocol,
    )
    assert attributes("x.pt") == same | {key: read for key, (_, read) in others.items()}
    assert [attributes("x.pt", name) for name in groups] == [{"a": 1}] * 3
    cli.json("inspect", "x.pt", "--attrs")
    cli("copy", "x.pt", "x.h5")
    assert attributes("x.h5")["path"] == "/runs/a"


def test_a_bare_tensor_takes_the_name_of_its_file(cli):
    save("logits.pt", Call("torch._utils._rebuild_parameter", W, True, OrderedDict()))
    assert list(listing(cli, "logits.pt")) == ["logits"]
    assert_same(fetch(cli, "logits.pt[1]"), W[1])


def test_keys_of_one_spelling_do_not_hide_each_other(cli):
    save("x.pt", {1: W, "1": W + 1, "a": {"b": W + 2}, "a/b": W + 3, "": W + 4, (1, "k"): W + 5})
    assert "goes by '1_2'" in cli("inspect", "x.pt").err
    for number, name in enumerate(["1", "1_2", "a/b", "a/b_2", "_", "1,k"]):
        assert_same(fetch(cli, f"x.pt:{name}"), W + number)


@pytest.mark.parametrize("way", ["zip", "legacy", "big-endian"])
def test_any_view_of_a_storage_and_any_region_of_that(small_blocks, way):
    rng, values = random.Random(way), np.arange(400_000, dtype=np.int32)
    storage, views, expected = Storage(values), {}, {}
    for number in range(150):
        shape = [rng.randint(1, 6) for _ in range(rng.randint(0, 4))]
        strides, offset = (
            [rng.choice([0, 1, 1, 2, 3, 6, 7, 36, 3000, 15000]) for _ in shape],
            rng.randrange(99),
        )
        views[f"t{number}"] = view(storage, offset, shape, strides)
        expected[f"t{number}"] = as_strided(values[offset:], shape, [4 * step for step in strides])
    save("x.pt", views, **WAYS[way])
    container = open_container("x.pt")
    for name, array in expected.items():
        assert_same(loaded(container.find(name)), array)
        picks = tuple(slice(rng.randrange(length), None, rng.randint(1, 3)) for length in array.shape)
        region = tuple(range(length)[pick] for length, pick in zip(array.shape, picks, strict=True))
        assert_same(container.find(name).open().load(region), array[picks])
    small_blocks("copy", "x.pt:t1?", "x.npz")
    for name, array in np.load("x.npz").items():
        assert_same(array, expected[name])


def test_a_view_that_is_spread_thinly_is_read_in_pieces(cli, reads):
    values = np.arange(1 << 21, dtype=np.int32)
    save("x.pt", view(Storage(values), 5, (1 << 11,), (1 << 10,)), legacy=True)
    assert_same(fetch(cli, "x.pt"), values[5 :: 1 << 10])
    assert max(reads) <= 2 << 20


def test_tied_weights_are_two_tensors(cli):
    storage = Storage(W)
    save("x.pt", {name: view(storage, 0, (2, 3), (3, 1)) for name in ("embed", "head")})
    assert "tied to embed" in cli("inspect", "x.pt:head").out
    cli("copy", "x.pt", "x.safetensors")
    assert_same(fetch(cli, "x.safetensors:head"), W)


def test_a_pending_conjugation_or_negation_is_done(cli):
    z = np.array([1 + 2j, -3j], np.complex64)
    save(
        "x.pt",
        {"conj": tensor(z, conj=True), "neg": tensor(W, neg=True), "both": tensor(z, conj=True, neg=True)},
    )
    for name, expected in {"conj": z.conj(), "neg": -W, "both": -z.conj()}.items():
        assert_same(fetch(cli, f"x.pt:{name}"), expected)


@both_kinds
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_arrays(cli, protocol, legacy):
    large = noise("float64", (300, 70))
    arrays = every_kind() | {
        "large": large,
        "fortran": large.T,
        "small_fortran": W.T,
        "swapped": W.astype(">f4"),
    }
    arrays |= {"permuted": noise("int16", (30, 4, 50)).transpose(1, 2, 0), "words": np.array(["a", "bé"])}
    arrays |= {"days": np.array(["2020-03-01"], "M8[D]"), "brain": W.astype(named("bfloat16"))}
    odd = {"records": np.zeros(2, "i4,f4"), "objects": np.array([1, "a"], object)}
    save(
        "x.pt",
        {name: NumPy(array) for name, array in (arrays | odd).items()},
        protocol=protocol,
        legacy=legacy,
    )
    container = open_container("x.pt")
    for name, array in arrays.items():
        assert_same(loaded(container.find(name)), array)
    assert_same(fetch(cli, "x.pt:large[100::7, 3:60]"), large[100::7, 3:60])
    assert "records" in listing(cli, "x.pt")["records"]["error"]
    assert attributes("x.pt") == {"objects": [1, "a"]}


def test_a_module_has_the_names_of_its_state_dict(cli):
    layer = module({"weight": W, "bias": None}, {"mean": W + 1}, in_features=3, _flat_weights=[W], _hooks={})
    net = module(modules={"fc": layer, "body": module(modules={"0": layer})}, cache=W + 2)
    layer.state["owner"] = net
    save("x.pt", {"model": net})
    names = ["fc.weight", "fc.mean", "body.0.weight", "body.0.mean", "cache"]
    assert list(listing(cli, "x.pt")) == [f"model/{name}" for name in names]
    assert attributes("x.pt", "model") == {"fc.in_features": 3, "body.0.in_features": 3}


def test_torchscript_and_its_constants(cli):
    script = Call(
        "__torch__.Net", state={"fc": Call("__torch__.Linear", state={"weight": W}), "training": False}
    )
    write_zip("x.pt", members_of(script) | members_of((W + 1,), name="constants"))
    assert list(listing(cli, "x.pt")) == ["fc.weight", "CONSTANTS.c0"]
    assert_same(fetch(cli, "x.pt:CONSTANTS.c0"), W + 1)


def test_quantized_tensors_read_as_real_values(cli):
    integers = np.array([[-128, 0, 5], [127, 3, -7]], np.int8)
    scales, zero_points = np.array([0.5, 0.25, 2]), np.array([1, -2, 0])

    def quantized(scheme, *parameters):
        place = (Storage(integers, "QInt8"), 0, (2, 3), (3, 1))
        return Call(
            "torch._utils._rebuild_qtensor", *place, (Name(f"torch.{scheme}"), *parameters), False, {}
        )

    channels = quantized("per_channel_affine", scales, zero_points, 1)
    save("x.pt", {"whole": quantized("per_tensor_affine", 0.5, 3), "channels": channels})
    assert_same(fetch(cli, "x.pt:whole", "--dtype", "f64"), (integers - 3.0) * 0.5)
    assert_same(fetch(cli, "x.pt:whole", "--stored"), integers)
    assert_same(fetch(cli, "x.pt:channels[:, 1:]"), np.float32((integers - zero_points) * scales)[:, 1:])


def test_pairs_of_4_bit_floats(cli):
    pairs = noise("uint8", (5, 7))
    values = np.stack([pairs & 15, pairs >> 4], -1).reshape(5, 14).view(ml_dtypes.float4_e2m1fn)
    place = (Storage(pairs), 0, (5, 7), (7, 1), False, {})
    save("x.pt", Call("torch._utils._rebuild_tensor_v3", *place, Name("torch.float4_e2m1fn_x2")))
    for start, step in [(0, 1), (1, 1), (1, 2), (2, 3), (3, 4)]:
        assert_same(fetch(cli, f"x.pt[1:, {start}:13:{step}]"), values[1:, start:13:step].astype(np.float32))


def test_what_cannot_be_read_is_listed_with_the_reason_and_hides_nothing(cli):
    sparse = (np.zeros((2, 1), np.int64), W[0, :1], Call("torch.Size", (4, 5)), False)
    odd = {
        "sparse": Call("torch._utils._rebuild_sparse_tensor", Name("torch.sparse_coo"), sparse),
        "meta": Call(
            "torch._utils._rebuild_meta_tensor_no_storage", Name("torch.float32"), (4, 5), (5, 1), False
        ),
        "complex32": view(Storage(np.zeros(20, np.int32), "ComplexHalf"), 0, (4, 5), (5, 1)),
    }
    save("x.pt", odd | {"w": W})
    listed = listing(cli, "x.pt")
    for name in odd:
        assert listed[name]["shape"] == [4, 5] and name in listed[name]["error"]
        assert name in cli.fails("print", f"x.pt:{name}")
    assert "sparse" in cli.fails("copy", "x.pt", "x.safetensors")
    cli("copy", "x.pt", "x.safetensors", "--skip-unsupported")
    assert list(listing(cli, "x.safetensors")) == ["w"]


@both_kinds
def test_nothing_that_the_pickle_names_is_imported_or_called(cli, legacy, monkeypatch):
    Path("planted.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(".")
    calls = {
        "shell": Call("os.system", "touch ran"),
        "code": Call("builtins.exec", "open('ran', 'w')"),
        "holder": Call("planted.Holder", state={"shadow": W + 1, "decay": 0.5}),
    }
    save("x.pt", {"w": W, **calls}, legacy=legacy)
    assert list(listing(cli, "x.pt", "--stats")) == ["w", "holder/shadow"]
    assert "a pickled os.system" in cli("inspect", "x.pt", "--attrs").out
    assert not Path("ran").exists() and not Path("imported").exists() and "planted" not in sys.modules


def test_an_index_reads_as_one_file(cli):
    index = save_sharded("model", {"b": W, "a": W + 1}, {"c": W + 2})
    assert list(listing(cli, index)) == ["b", "a", "c"]
    assert_same(fetch(cli, f"{index}:c"), W + 2)
    homes = json.loads(index.read_text())["weight_map"]
    for changes, cause in [
        ({"a": homes["c"]}, "has no such tensor"),
        ({"a": "gone.bin"}, "gone.bin is missing"),
        ({"a": "../a.bin"}, "outside its folder"),
        ({"a": index.name}, "does not start as"),
    ]:
        index.write_text(json.dumps({"weight_map": homes | changes}))
        assert cause in cli.fails("inspect", index)


def test_it_is_not_written(cli):
    save("x.pt", {"w": W})
    assert "does not write" in cli.fails("copy", "x.pt", "y.pt")
    assert "does not write" in cli.fails("copy", "x.pt:w[0]", "x.pt:w[1]")


@both_kinds
def test_listing_reads_a_few_ranges_and_a_slice_about_its_size(cli, reads, legacy):
    large = noise("int32", (1024, 1024))
    arrays = {f"t{number}": W for number in range(200)} | {"numpy": NumPy(large), "large": large}
    save("x.pt", arrays, legacy=legacy)
    assert len(listing(cli, "x.pt")) == 202
    listed = sum(reads)
    assert len(reads) < 25 and listed < 400_000
    assert_same(fetch(cli, "x.pt:large[700]"), large[700])
    assert sum(reads) - 2 * listed < 20_000


@pytest.mark.parametrize("wrap", [lambda array: array, NumPy], ids=["tensor", "numpy"])
def test_statistics_do_not_hold_the_tensor(cli, reads, wrap):
    save("x.pt", {"w": wrap(np.ones(1 << 22, np.float32))})
    assert listing(cli, "x.pt", "--stats", "--memory", "8M")["w"]["stats"]["mean"] == 1
    assert max(reads) <= 1 << 20


def test_the_checksum_needs_no_second_reading_and_covers_every_block(cli, reads):
    values = np.arange(1_000_003, dtype=np.int32)
    save("x.pt", values)
    assert listing(cli, "x.pt", "--stats", "--memory", "8M")["x"]["stats"]["mean"] == 500_001
    assert sum(reads) < 1.1 * values.nbytes
    replace_bytes("x.pt", values[600_000:600_002].tobytes(), bytes(8))
    assert "CRC" in cli.fails("reduce", "x.pt", "--memory", "8M")


@each_way
def test_a_source_pickles_without_the_directory_of_its_file(way):
    large = noise("int16", (90, 90))
    arrays = {"numpy": NumPy(large), "strided": view(Storage(large), 1, (9,), (2,), neg=True)}
    save("x.pt", arrays | {f"t{number}": W for number in range(100)}, **way)
    container = open_container("x.pt")
    for name, expected in {"numpy": large, "strided": -large[0, 1:19:2], "t7": W}.items():
        sent = pickle.dumps(container.find(name).open())
        assert len(sent) < 4000
        assert_same(pickle.loads(sent).load(whole(expected.shape)), expected)


def test_the_other_engines_read_it(cli, cluster, device):
    values = np.arange(6000, dtype=np.float32).reshape(60, 100)
    save(
        "x.pt",
        {"plain": values, "numpy": NumPy(values), "column": view(Storage(values), 3, (60, 2), (100, 0))},
    )
    expected = cli.json("inspect", "x.pt", "--stats")
    assert expected["tensors"][2]["stats"]["max"] == 5903
    assert cli.json("inspect", "x.pt", "--stats", "--scheduler", cluster.address) == expected
    on_device = cli.json("inspect", "x.pt", "--stats", "--engine", "gpu")
    for found, wanted in zip(on_device["tensors"], expected["tensors"], strict=True):
        assert found["stats"] == pytest.approx(wanted["stats"])


def test_it_comes_through_a_pipe(cli):
    save("x.pt", {"w": W})
    assert_same(np.load(io.BytesIO(cli("copy", "-", "-", stdin=Path("x.pt").read_bytes()).data)), W)
