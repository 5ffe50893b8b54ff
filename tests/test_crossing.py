"""Work that lies across its storage is right, and takes no call for each value nor repeated decoding."""

import os
from unittest import mock

import h5py
import numpy as np
import pytest

from tensorcli.formats.hdf5.types import codec
from tensorcli.storage import file_array
from tests.conftest import Cli
from tests.matrix import assert_same_bits, load_h5

# Blocks of 16 Ki elements, which may grow to 128 Ki.
cli = Cli("--memory", "8M")
CUBE = np.random.default_rng(0).integers(0, 100, (2, 256, 256, 9)).astype(np.float32)


def save_chunked(array, chunks):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("t", data=array, chunks=chunks, compression="gzip", compression_opts=1)


def writes(*words):
    with mock.patch("os.pwrite", wraps=os.pwrite) as pwrite:
        cli(*words)
    return pwrite.call_count


@pytest.mark.parametrize("storage", ["x.npy", "x.h5"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("copy {} y.npy", CUBE),
        ("reduce {} --op max --axis 0 -o y.npy", CUBE.max(0)),
        ("reduce {} --op max --axis 0 --keepdims -o y.npy", CUBE.max(0, keepdims=True)),
        ("scan {} --axis 1 -o y.npy", CUBE.cumsum(1)),
        ("transform {} --expr -x -o y.npy", -CUBE),
    ],
    ids=["copy", "reduce", "keepdims", "scan", "transform"],
)
def test_results_are_written_in_long_runs(storage, words, expected):
    np.save("x.npy", np.asfortranarray(CUBE))
    save_chunked(CUBE, (1, 256, 256, 1))
    assert 0 < writes(*words.format(storage).split()) < expected.size / 50
    assert_same_bits(np.load("y.npy"), expected)


def test_rows_become_columns():
    square = CUBE.reshape(-1)[: 1 << 20].reshape(1024, 1024).repeat(2, 0).repeat(2, 1)
    save_chunked(square, (2, 2048))
    with mock.patch.object(codec, "decode", wraps=codec.decode) as decode:
        cli("copy", "x.h5", "y.h5", "--chunks", "2048,2")
    assert 0 < decode.call_count <= 1024
    assert_same_bits(load_h5("y.h5", "t"), square)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="the system takes no advice")
@pytest.mark.parametrize("words", ["copy x.npy y.npy", "sort x.npy -o y.npy --memory 64M"])
def test_an_output_that_would_fill_the_cache_is_written_behind(monkeypatch, words):
    monkeypatch.setattr(file_array, "_WRITE_BEHIND_BYTES", 1 << 20)
    monkeypatch.setattr(file_array, "available_memory", lambda: 1 << 20)
    line = np.random.default_rng(0).random(9_000_000)
    np.save("x.npy", line)
    with mock.patch("os.posix_fadvise", wraps=os.posix_fadvise) as advise:
        Cli()(*words.split())
    assert os.POSIX_FADV_DONTNEED in [call.args[3] for call in advise.call_args_list]
    assert_same_bits(np.load("y.npy"), np.sort(line) if "sort" in words else line)
