import io
import os
import pickle
import random
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.core.dtypes import EXTENSION_FLOATS
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import to_slices, whole
from tensorcli.engines import threads
from tensorcli.storage import zip_members
from tests.format_samples import (
    PADDED,
    assert_all_same,
    assert_same,
    every_kind,
    every_pattern,
    fetch,
    listing,
    mutations,
    noise,
    replace_bytes,
    save_padded,
)
from tests.opening import open_container

both_kinds = pytest.mark.parametrize("save", [np.savez, np.savez_compressed], ids=["stored", "deflated"])


def load(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    with np.load(path) as arrays:
        return dict(arrays)


def methods(path):
    with zipfile.ZipFile(path) as archive:
        return {info.filename: info.compress_type for info in archive.infolist()}


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def open_member(path, name, memory=1 << 30):
    return open_container(path, memory).find(name).open()


@both_kinds
def test_a_copy_keeps_values_order_and_compression(small_blocks, save):
    arrays = every_kind() | {
        "big_endian": noise(">i4"),
        "fortran": np.asfortranarray(noise("int16", (4, 5, 3))),
        "text": np.array(["a", "βγ"]),
        "records": np.array([(1, 2.5)], [("a", "i1"), ("b", ">f4")]),
        "größe": np.arange(3),
    }
    save("in.npz", **arrays)
    small_blocks("copy", "in.npz", "out.npz")
    assert_all_same(load("out.npz"), arrays)
    assert list(methods("out.npz").items()) == list(methods("in.npz").items())
    assert list(listing(small_blocks, "in.npz")) == list(arrays)
    assert_same(fetch(small_blocks, "in.npz:fortran[::-2, 1:, 2]"), arrays["fortran"][::-2, 1:, 2])


@pytest.mark.parametrize("name", EXTENSION_FLOATS)
def test_every_bit_pattern_of_a_narrow_float_survives(cli, name):
    every_pattern(name).tofile("x.bin")
    assert f"--view {name}" in cli("copy", "x.bin", "x.npz", "--raw-dtype", name, "--raw-shape=-1").err
    cli("copy", "x.npz:x", "back.bin", "--view", name)
    assert load("x.npz")["x"].tobytes() == Path("back.bin").read_bytes() == every_pattern(name).tobytes()


def test_compression_is_asked_for_or_carried_over(cli):
    with h5py.File("x.h5", "w") as file:
        file["plain"] = np.zeros(999)
        file.create_dataset("packed", data=np.zeros(999), compression="lzf").attrs["units"] = "m"
    assert "units" in cli("copy", "x.h5", "carried.npz").err
    assert methods("carried.npz") == {"plain.npy": zipfile.ZIP_STORED, "packed.npy": zipfile.ZIP_DEFLATED}
    for level in (0, 9):
        cli("copy", "x.h5:plain", f"{level}.npz", "--compression", f"gzip:{level}")
        assert_same(load(f"{level}.npz")["plain"], np.zeros(999))
    assert os.path.getsize("9.npz") < 999 < os.path.getsize("0.npz")
    assert "zstd" in cli.fails("copy", "x.h5", "y.npz", "--compression", "zstd")


def test_refuses_to_lose_a_layout(cli):
    save_padded()
    assert "--region" in cli.fails("copy", "padded.npy", "x.npz", *PADDED)


def test_adding_and_replacing_keep_every_other_member(cli):
    np.savez_compressed("x.npz", a=np.arange(3), b=np.arange(4), pickled=np.array([{}]))
    with zipfile.ZipFile("x.npz", "a") as archive:
        archive.writestr("notes.txt", "kept", zipfile.ZIP_BZIP2)
        archive.comment = b"also kept"
    cli("copy", "x.npz:b[::-1]", "x.npz:c")
    assert "--force" in cli.fails("copy", "x.npz:c", "x.npz:a")
    cli("copy", "x.npz:c", "x.npz:a", "--force")
    with np.load("x.npz", allow_pickle=True) as arrays:
        assert arrays.files == ["a", "b", "pickled", "notes.txt", "c"]
        assert [arrays[name].tolist() for name in "abc"] == [[3, 2, 1, 0], [0, 1, 2, 3], [3, 2, 1, 0]]
        assert (arrays["pickled"][0], arrays["notes.txt"], arrays.zip.comment) == ({}, b"kept", b"also kept")


@both_kinds
@pytest.mark.parametrize("options", [(), ("--in-place",)])
def test_region_writes_change_nothing_else(small_blocks, save, options):
    arrays = {
        "before": noise("int8"),
        "x": np.asfortranarray(np.arange(60).reshape(6, 10)),
        "after": noise("f8"),
    }
    save("x.npz", **arrays)
    before = methods("x.npz")
    small_blocks("copy", "x.npz:x[:5, :6]", "x.npz:x[1:, 2:8]", *options)
    arrays["x"][1:, 2:8] = arrays["x"][:5, :6].copy()
    small_blocks("copy", "x.npz:x", "x.npz:x", "--add", *options)
    arrays["x"] *= 2
    assert_all_same(load("x.npz"), arrays)
    assert list(methods("x.npz").items()) == list(before.items())


@pytest.mark.parametrize("seekable", [True, False])
def test_a_region_write_mends_every_copy_of_the_crc(cli, seekable):
    class Pipe(io.BytesIO):
        def seek(self, *where):
            raise OSError

    stream = io.BytesIO() if seekable else Pipe()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("x.npy", npy_bytes(np.arange(4)))
    Path("x.npz").write_bytes(stream.getvalue())
    cli("copy", "x.npz:x[0]", "x.npz:x[3]")
    assert load("x.npz")["x"].tolist() == [0, 1, 2, 0]
    with zipfile.ZipFile("x.npz") as archive:
        assert Path("x.npz").read_bytes().count(archive.getinfo("x.npy").CRC.to_bytes(4, "little")) == 2


def test_zip64_is_read_and_written(cli, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    monkeypatch.setattr("tensorcli.formats.npz.writer.ZIP64_LIMIT", 100)
    np.savez("x.npz", a=np.arange(30), b=np.arange(40))
    cli("copy", "x.npz:b", "x.npz:a", "--force", "--compression", "gzip")
    cli("copy", "x.npz:a[0]", "x.npz:b[1]")
    assert b"PK\x06\x06" in Path("x.npz").read_bytes()
    assert_all_same(load("x.npz"), {"a": np.arange(40), "b": np.array([0, 0, *range(2, 40)])})


def test_a_slice_of_a_stored_member_reads_only_the_slice(monkeypatch):
    array = noise("int32", (512, 512))
    np.savez("x.npz", x=array)
    source, sizes, preadv = open_member("x.npz", "x"), [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: sizes.append(preadv(*arguments)) or sizes[-1])
    assert_same(source.load((range(300, 302), range(512))), array[300:302])
    assert sum(sizes) == array[300:302].nbytes


@pytest.mark.parametrize(("order", "most_inflations"), [("forwards", 1), ("shuffled", 5), ("columns", 5)])
def test_inflating_is_never_quadratic(monkeypatch, order, most_inflations):
    monkeypatch.setattr(zip_members, "PAGE_BYTES", 1024)
    array = noise("int32", (128, 128))
    np.savez_compressed("x.npz", x=array)
    source, sizes, read = open_member("x.npz", "x", memory=64 << 10), [], zipfile.ZipExtFile.read
    monkeypatch.setattr(
        zipfile.ZipExtFile, "read", lambda stream, size: sizes.append(size) or read(stream, size)
    )
    regions = [(range(row, row + 1), range(128)) for row in range(128)]
    if order == "shuffled":
        random.Random(0).shuffle(regions)
    elif order == "columns":
        regions = [region[::-1] for region in regions]
    with ThreadPoolExecutor(1 if order == "forwards" else 4) as pool:
        blocks = list(pool.map(lambda region: pickle.loads(pickle.dumps(source)).load(region), regions))
    for region, block in zip(regions, blocks, strict=True):
        assert_same(block, array[to_slices(region)])
    assert array.nbytes <= sum(sizes) <= most_inflations * (array.nbytes + 1024)


def test_many_deflated_inputs_keep_the_budget_and_are_inflated_a_few_times(cli, monkeypatch):
    arrays = [np.arange(1 << 16) % (number + 2) for number in range(80)]
    for number, array in enumerate(arrays):
        np.savez_compressed(f"z_{number}.npz", x=array)
    cli("reduce", "z_1.npz", "z_2.npz", "--across", "-o", "first.npy")
    sizes, read = [], zipfile.ZipExtFile.read
    monkeypatch.setattr(
        zipfile.ZipExtFile, "read", lambda stream, size: sizes.append(size) or read(stream, size)
    )
    # It allocates one large block, and frees it untouched.
    monkeypatch.setattr(threads, "keep_freed_blocks", lambda: None)
    tracemalloc.start()
    try:
        cli("reduce", "z_*.npz", "--across", "-o", "sum.npy", "--memory", "8M", "--threads", "2")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(np.load("sum.npy"), sum(arrays))
    assert peak < 8 << 20 and sum(sizes) < 5 * 80 * arrays[0].nbytes


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_changed_byte_fails_the_crc(cli, method):
    array = np.arange(400_000, dtype=np.int32)
    with zipfile.ZipFile("x.npz", "w", method, compresslevel=0) as archive:
        archive.writestr("x.npy", npy_bytes(array))
    replace_bytes("x.npz", array[5000:5004].tobytes(), bytes(16))
    np.save("one.npy", array[:1])
    for command in [("reduce", "x.npz:x"), ("copy", "x.npz", "y.h5"), ("copy", "one.npy", "x.npz:x[:1]")]:
        message = cli.fails(*command)
        assert "x.npz" in message and "CRC" in message


def test_one_odd_member_does_not_hide_the_rest(cli):
    good = npy_bytes(np.arange(3))
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("folder/", b"")
        archive.writestr("notes.txt", "no array at all")
        archive.writestr("pickled.npy", npy_bytes(np.array([{}])))
        archive.writestr("short.npy", good[:-1], zipfile.ZIP_DEFLATED)
        archive.writestr("bzip2.npy", good, zipfile.ZIP_BZIP2)
        for name in ("secret", "long", "lost", "good"):
            archive.writestr(f"{name}.npy", good)
        archive.getinfo("secret.npy").flag_bits |= 1
        archive.getinfo("long.npy").file_size = archive.getinfo("long.npy").compress_size = 1 << 30
        archive.getinfo("lost.npy").header_offset += 1
    causes = {
        "notes.txt": "not .npy",
        "pickled": "pickled",
        "short": "truncated",
        "bzip2": "compressed with bzip2",
        "secret": "encrypted",
        "long": "claims 1073741824 bytes",
        "lost": "damaged",
    }
    tensors = listing(cli, "x.npz")
    assert list(tensors) == [*causes, "good"]
    for name, cause in causes.items():
        assert cause in tensors[name]["error"]
        assert cause in cli.fails("print", f"x.npz:{name}")
    assert fetch(cli, "x.npz:good").tolist() == [0, 1, 2]


def test_names_that_differ_only_in_slashes_stay_apart(cli):
    np.savez("x.npz", **{"a//b": 1, "a/b": 2, "/c": 3})
    assert {name: fetch(cli, f"x.npz:{name}") for name in listing(cli, "x.npz")} == {
        "a/b_": 1,
        "a/b": 2,
        "c": 3,
    }
    cli("copy", "x.npz:a/b", "x.npz:c", "--force")
    assert load("x.npz") == {"a//b": 1, "a/b": 2, "/c": 2}


def test_a_truncated_archive_is_refused(cli):
    np.savez("x.npz", x=np.arange(99))
    os.truncate("x.npz", 500)
    assert "truncated" in cli.fails("inspect", "x.npz")


def test_an_output_larger_than_the_disk_is_refused(cli):
    assert "free" in cli.fails("create", "x.npz:x", "--shape", "1000000,1000000,1000")


@both_kinds
def test_any_damage_gives_the_true_values_or_a_clean_error(save):
    arrays = {"a": np.arange(5), "b": np.arange(6.0).reshape(2, 3)}
    save("x.npz", **arrays)
    for data in mutations(Path("x.npz").read_bytes(), 600):
        Path("x.npz").write_bytes(data)
        try:
            for name, node in open_container("x.npz").tensors.items():
                node.storage()
                assert_same(node.open().load(whole(node.shape)), arrays[name])
        except TensorError:
            continue
