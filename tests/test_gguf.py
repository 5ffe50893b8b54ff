"""GGUF files, judged by the gguf package."""

import itertools
import json
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import h5py
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf.scripts.gguf_convert_endian import byteswap_tensors

from tensorcli.formats.gguf import reader
from tensorcli.formats.gguf.types import BLOCK_TYPES
from tests.model_files import (
    assert_same,
    check_regions,
    counting_reads,
    fuzz,
    is_accepted,
    peak_memory,
    read_whole,
    sources_of,
)
from tests.opening import open_container

VALUES = np.random.default_rng(0).standard_normal((6, 64)).astype("f4")
VOCABULARY = [f"Ġtoken{number}" for number in range(150_000)]


def can_dequantize(kind):
    try:
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
    except NotImplementedError:
        return False
    return True


QUANTIZED = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1]
READABLE = list(filter(can_dequantize, QUANTIZED))


def random_blocks(kind, shape):
    stored = gguf.quant_shape_to_byte_shape(shape, kind)
    return np.random.default_rng(int(kind)).integers(0, 256, stored, np.uint8)


def dequantized(data, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(data, kind)


def save(path, tensors, describe=lambda writer: None, **options):
    """A tensor is an array, or its blocks and their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    describe(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def judged(tensor):
    """The values of a tensor of gguf.GGUFReader."""
    if tensor.tensor_type == Type.BF16:
        return tensor.data.view(ml_dtypes.bfloat16)
    return dequantized(tensor.data, tensor.tensor_type) if tensor.data.dtype == np.uint8 else tensor.data


def text(word):
    return struct.pack("<Q", len(word)) + word


def by_hand(tensors=(), keys=(), version=3, counts=None):
    """A file that the package would not write. A tensor is its name, stored lengths, type and offset."""
    head = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(keys))))
    head += b"".join(text(key) + value for key, value in keys)
    for name, lengths, code, offset in tensors:
        head += text(name) + struct.pack(f"<I{len(lengths)}QIQ", len(lengths), *lengths, code, offset)
    Path("m.gguf").write_bytes(head + bytes(-len(head) % 32) + np.arange(64, dtype="<f4").tobytes())
    return "m.gguf"


def string_list(words):
    return struct.pack("<IIQ", 9, 8, len(words)) + b"".join(map(text, words))


def objects(listing):
    return {each["name"]: each for each in listing["tensors"]}


def test_the_table_of_types_is_the_packages():
    stated = {code: (kind.name, kind.values, kind.size) for code, kind in BLOCK_TYPES.items()}
    assert stated == {code: (Type(code).name, *gguf.GGML_QUANT_SIZES[code]) for code in stated}
    assert set(stated) <= set(READABLE)


@pytest.mark.parametrize("kind", READABLE, ids=lambda kind: kind.name)
def test_every_quantized_type_reads_as_the_package_dequantizes_it(cli, kind):
    data = random_blocks(kind, (2, 3, 768))
    save("m.gguf", {"w": (data, kind)})
    (listed,) = cli.json("inspect", "m.gguf")["tensors"]
    assert (listed["shape"], listed["dtype"]) == ([2, 3, 768], "float32")
    assert (listed["storage"]["encoding"], listed["storage"]["stored_bytes"]) == (kind.name, data.size)
    assert cli("copy", "m.gguf:w", "w.npy").err == ""
    np.testing.assert_array_equal(np.load("w.npy"), dequantized(data, kind))
    check_regions(sources_of("m.gguf")["w"], np.load("w.npy"))


@pytest.mark.parametrize("shape", [(1 << 19,), (700, 1024)])
def test_slices_of_a_large_quantized_tensor(shape):
    data = gguf.quantize(np.random.default_rng(0).standard_normal(shape, "f4"), Type.Q8_0)
    save("m.gguf", {"w": (data, Type.Q8_0)})
    check_regions(sources_of("m.gguf")["w"], dequantized(data, Type.Q8_0), count=40)


@pytest.mark.parametrize("order", list(gguf.GGUFEndian), ids=lambda order: order.name)
def test_plain_types_keep_their_type_in_either_byte_order(order):
    arrays = {code: (VALUES * 40).astype(code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    arrays |= {
        "scalar": np.array(2.5, "f4"),
        "empty": np.zeros((0, 3), "f4"),
        "4d": VALUES.reshape(2, 3, 4, 16),
    }
    brain = VALUES.astype(ml_dtypes.bfloat16)
    save("m.gguf", {**arrays, "bf16": (brain.view("i2"), Type.BF16)}, endianess=order)
    sources = sources_of("m.gguf")
    assert list(sources) == [*arrays, "bf16"]
    for name, expected in {**arrays, "bf16": brain}.items():
        check_regions(sources[name], expected)


def test_a_big_endian_file_from_the_packages_converter_reads_the_same(cli, monkeypatch):
    tensors = {kind.name: (random_blocks(kind, (2, 512)), kind) for kind in byteswap_tensors}
    for path in ("little.gguf", "big.gguf"):
        save(path, {**tensors, "f32": VALUES}, lambda writer: writer.add_array("list", [1, 2, 70000]))
    monkeypatch.setattr("builtins.input", lambda prompt: "YES")
    monkeypatch.setattr("sys.argv", ["convert", "big.gguf", "big"])
    gguf.scripts.gguf_convert_endian.main()
    assert Path("big.gguf").read_bytes()[4:8] == b"\0\0\0\3"
    big = sources_of("big.gguf")
    for name, source in sources_of("little.gguf").items():
        assert_same(read_whole(big[name]), read_whole(source))
    assert open_container("big.gguf").find("").attrs()["list"].tolist() == [1, 2, 70000]
    save("odd.gguf", {"w": (random_blocks(Type.Q5_0, (32,)), Type.Q5_0)}, endianess=gguf.GGUFEndian.BIG)
    assert "Q5_0 has no settled big-endian form" in cli.fails("print", "odd.gguf:w")


def test_a_type_that_cannot_be_read_is_listed_with_the_reason_and_hides_nothing(cli):
    path = by_hand([(b"new", [4], 999, 0), (b"q", [32], Type.Q8_1, 32), (b"w", [2], 0, 128)], version=2)
    listed = objects(cli.json("inspect", path))
    assert "number 999" in listed["new"]["error"] and "cannot dequantize Q8_1" in listed["q"]["error"]
    assert cli.json("reduce", f"{path}:w")["values"] == 32 + 33
    assert "number 999" in cli("check", path, code=2).err


def describe_richly(writer):
    writer.add_custom_alignment(64)
    for kind, value in [
        ("uint8", 200),
        ("int16", -3),
        ("uint64", 2**64 - 1),
        ("float64", 0.1),
        ("bool", True),
    ]:
        getattr(writer, f"add_{kind}")(kind, value)
    writer.add_array("words", ["a", "", "né"])
    writer.add_array("scores", [0.5, -1.0])
    writer.add_array("nested", [[1, 2], [3]])


def test_metadata_are_the_files_attributes(cli):
    save("m.gguf", {"w": VALUES, "v": VALUES[0, :3].copy()}, describe_richly)
    assert cli.json("inspect", "m.gguf", "--attrs")["groups"][0]["attrs"] == {
        "general.architecture": "llama",
        "general.alignment": 64,
        "uint8": 200,
        "int16": -3,
        "uint64": 2**64 - 1,
        "float64": 0.1,
        "bool": True,
        "words": ["a", "", "né"],
        "scores": [0.5, -1.0],
        "nested": [[1, 2], [3]],
    }
    assert_same(read_whole(sources_of("m.gguf")["v"]), VALUES[0, :3])


@pytest.mark.parametrize("suffix", ["h5", "safetensors", "npz", "zarr"])
def test_a_vocabulary_does_not_break_a_copy(cli, suffix):
    odd = [b"\0", b"\xff\xfe", b""]
    keys = [(b"tokens", string_list([word.encode() for word in VOCABULARY])), (b"odd", string_list(odd))]
    by_hand([(b"w", [8, 8], 0, 0)], [*keys, (b"cut", string_list(odd[1:])), (b"none", string_list([]))])
    cli("copy", "m.gguf", f"out.{suffix}")
    cli("diff", "m.gguf", f"out.{suffix}")
    if suffix == "h5":
        with h5py.File("out.h5") as file:
            assert file.attrs["tokens"].tolist() == VOCABULARY
    if suffix == "zarr":
        assert json.loads(Path("out.zarr/zarr.json").read_text())["attributes"]["tokens"] == VOCABULARY


def test_a_listing_takes_few_reads_and_stays_short(cli):
    by_hand([(b"w", [1 << 24], 0, 0)], [(b"tokens", string_list([word.encode() for word in VOCABULARY]))])
    header = Path("m.gguf").stat().st_size
    with open("m.gguf", "r+b") as file:
        file.truncate(header + (4 << 24))
    with counting_reads() as batches:
        open_container("m.gguf")
    assert len(batches) < 25 and sum(batches) < 1.5 * header
    assert len(cli("inspect", "m.gguf", "--attrs").out) < 2000


def test_a_listing_does_not_import_the_package():
    save("m.gguf", {"w": (random_blocks(Type.Q4_K, (256,)), Type.Q4_K)})
    script = (
        "import sys; from tensorcli.cli.app import main; main(['inspect', 'm.gguf']); print(*sys.modules)"
    )
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "tensorcli.formats.gguf.reader" in words and "gguf" not in words


def test_a_slice_reads_its_blocks_and_statistics_keep_the_budget(cli):
    save("m.gguf", {"w": (np.zeros((4096, 16 * 144), np.uint8), Type.Q4_K)})
    source = sources_of("m.gguf")["w"]
    with counting_reads() as batches:
        source.load((range(9, 13), range(300, 304)))
    assert len(batches) == 1 and batches[0] <= 4 * 16 * 144
    assert peak_memory(lambda: source.load((range(4096), range(0, 4096, 2000)))) < 8 << 20
    # Its values take 64 MiB.
    assert peak_memory(lambda: cli("inspect", "m.gguf", "--stats", "--memory", "16M")) < 24 << 20


def test_a_quantized_model_compares_with_its_original(cli, small_blocks):
    data = gguf.quantize(VALUES, Type.Q8_0)
    save("q.gguf", {"blk.0.w": (data, Type.Q8_0)})
    save("f16.gguf", {"blk.0.w": VALUES.astype("f2")})
    cli("diff", "q.gguf", "f16.gguf", "--any-dtype", "--atol", "0.05")
    cli("diff", "q.gguf", "f16.gguf", "--any-dtype", "--atol", "0.001", code=1)
    small_blocks("copy", "q.gguf:blk.0.w[::-1, 3:50]", "w.npy", "--transpose", "1,0")
    assert_same(np.load("w.npy"), dequantized(data, Type.Q8_0)[::-1, 3:50].T)
    assert "does not write" in cli.fails("copy", "w.npy", "q.gguf:x")


@pytest.fixture
def parts():
    save(Path("m.gguf"), {f"w{number}": VALUES + number for number in range(5)}, split_max_tensors=2)
    return sorted(Path().glob("m-*.gguf"))


def test_any_part_of_a_split_model_opens_the_whole(parts):
    assert len(parts) == 3
    for part in parts:
        assert open_container(part).find("").attrs()["general.architecture"] == "llama"
        for number, source in zip(range(5), sources_of(part).values(), strict=True):
            assert_same(read_whole(source), VALUES + number)


def test_a_pattern_over_the_parts_is_the_model_once(cli, parts):
    cli("reduce", "*.gguf:w1", "--across", "-o", "sum.npy")
    np.testing.assert_array_equal(np.load("sum.npy"), VALUES + 1)
    assert "OK 5 tensors" in cli("check", "*.gguf").out
    assert f"{parts[1]} repeats an earlier input" in cli.fails("check", *parts)


@pytest.mark.parametrize("address", ["*.gguf", "./"])
def test_files_that_are_only_named_like_parts_are_all_read(cli, address):
    for number, values in enumerate([VALUES, VALUES * np.nan], 1):
        writer = gguf.GGUFWriter(f"m-0000{number}-of-00002.gguf", "llama")
        writer.add_tensor("w", values.astype("f4"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    assert "FAILED 1 of 2" in cli("check", address, code=1).out


def test_parts_that_make_no_whole_are_refused(cli, parts):
    first, second, third = parts
    data = second.read_bytes()
    second.write_bytes(data[:-100])
    assert f"{second} is truncated" in cli.fails("inspect", first)
    second.write_bytes(third.read_bytes())
    assert f"{second} does not say that it is part 2 of 3" in cli.fails("inspect", first)
    second.write_bytes(data.replace(b"w2", b"w0", 1))
    assert "'w0' twice" in cli.fails("inspect", first)
    second.write_bytes(data.replace(b"count\5\0\0\0\5", b"count\5\0\0\0\6", 1))
    assert "hold 5 tensors, and should hold 6" in cli.fails("inspect", first)
    second.rename("renamed.gguf")
    assert f"{second} is missing" in cli.fails("inspect", third)
    assert "NAME-00002-of-00003.gguf" in cli.fails("inspect", "renamed.gguf")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"version": 1}, "version 1"),
        ({"counts": (1 << 60, 0)}, "tensors, and the limit is 250,000"),
        ({"counts": (0, 1 << 60)}, "keys, and the limit is 100,000"),
        ({"keys": [(b"k", struct.pack("<IIQ", 9, 8, 1 << 40))]}, "strings, and the limit"),
        ({"keys": [(b"k", struct.pack("<IIQ", 9, 9, 1 << 40))]}, "lists inside lists"),
        ({"keys": [(b"k", struct.pack("<IIQ", 9, 6, 1 << 40))]}, "its header reaches"),
        ({"keys": [(b"k", struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 20)]}, "levels of lists"),
        ({"keys": [(b"k", struct.pack("<II", 77, 0))]}, "unknown type 77"),
        ({"keys": [(b"k", struct.pack("<II", 4, 0))] * 2}, "the key 'k' twice"),
        ({"keys": [(b"general.alignment", struct.pack("<II", 4, 0))]}, "not a power of two"),
        ({"tensors": [(b"w", [1] * 40, 0, 0)]}, "40 axes"),
        ({"tensors": [(b"w", [0, 1 << 63], 0, 0)]}, "impossible shape"),
        ({"tensors": [(b"w", [100], Type.Q4_K, 0)]}, "needs a multiple of 256"),
        ({"tensors": [(b"w", [4], 0, 4)]}, "alignment"),
        ({"tensors": [(b"w", [16], 0, 0), (b"v", [4], 0, 32)]}, "overlap"),
        ({"tensors": [(b"w", [65], 0, 0)]}, "truncated"),
    ],
)
def test_an_inconsistent_header_is_refused_with_the_cause(cli, contents, cause):
    assert cause in cli.fails("inspect", by_hand(**contents))


def small_model():
    tensors = {"q": (random_blocks(Type.Q4_0, (2, 32)), Type.Q4_0), "w": VALUES[:2, :8].copy()}
    return save("m.gguf", tensors, describe_richly)


def test_a_file_that_is_cut_anywhere_is_refused():
    data = Path(small_model()).read_bytes()
    assert [size for size in range(1, len(data) + 1) if is_accepted(reader, data[:size])] == [len(data)]


def test_random_damage_never_crashes_the_reader():
    fuzz(reader, small_model(), rounds=500)


def test_files_of_other_programs(cli, reference_data):
    folder = reference_data / "more-formats/gguf"
    assert "truncated" in cli.fails("inspect", folder / "wi_tiny.gguf")
    paths = [path for path in folder.glob("*.gguf") if path.name != "wi_tiny.gguf"]
    assert len(paths) >= 5
    for path in paths:
        group = sorted(folder.glob("dummy-*.gguf")) if "-of-" in path.name else [path]
        readers = [gguf.GGUFReader(part) for part in group]
        expected = {each.name: judged(each) for each in itertools.chain(*(file.tensors for file in readers))}
        sources, attrs = sources_of(path), open_container(path).find("").attrs()
        assert list(sources) == list(expected)
        for name, source in sources.items():
            check_regions(source, expected[name])
        stated = {key: each.contents() for key, each in readers[0].fields.items() if key[:5] != "GGUF."}
        assert {key: np.asarray(value).tolist() for key, value in attrs.items()} == stated
        cli("inspect", path, "--stats", "--attrs")
