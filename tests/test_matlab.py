"""MATLAB files of versions 4 to 7, judged by SciPy."""

import pickle
import struct
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import whole
from tensorcli.formats.matlab.reader import MatlabFile
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.local import LocalFile
from tests.mutations import mutations

scipy_io = pytest.importorskip("scipy.io")
sparse = pytest.importorskip("scipy.sparse")

CUBE = np.arange(24.0).reshape(2, 3, 4)
FLAT = {"m": CUBE[0], "z": CUBE[1] * (1 + 2j), "text": np.array(["ab", "cd"]), "i": np.int16([[1, -2]])}
NESTED = {
    **FLAT,
    **{code: CUBE.astype(code) for code in ("f4", "i1", "u2", "i8", "u8", "c8", "bool")},
    "empty": np.zeros((0, 3)),
    "s": {"w": CUBE, "inner": {"name": "Größe", "none": "", "z": np.array([1j])}},
    "cells": np.array([[1.5, "x"], [np.arange(3), np.zeros(0)]], object),
    "records": np.array([(1.0, 2), (3.0, 4)], [("a", "O"), ("b", "O")]),
}
FORMS = [(FLAT, {"format": "4"}), (NESTED, {}), (NESTED, {"do_compression": True})]


def read(path):
    """Each array by name; None for one that is listed with a reason."""
    found = {}
    for name, node in MatlabFile(LocalFile(str(path)), RunCaches(1 << 28, None)).tensors.items():
        source = None if node.dtype is None else pickle.loads(pickle.dumps(node.open()))
        if source is not None and source.decode_bytes > 1 << 24:
            raise TensorError("over the budget")
        found[name] = source and source.load(whole(source.shape))
    return found


def leaves(name, value):
    if type(value) is not np.ndarray:
        yield name, None
    elif value.dtype.names or value.dtype.hasobject:
        for index in np.ndindex(value.shape):
            place = "".join(f"/{at}" for at in ([sum(index)] if value.size == max(value.shape) else index))
            for field in value.dtype.names or ():
                yield from leaves(f"{name}{place * (value.size > 1)}/{field}", value[index][field])
            if not value.dtype.names and value[index] is not None:
                yield from leaves(name + place, value[index])
    else:
        yield name, value


def judged(path, **options):
    with warnings.catch_warnings(action="ignore"):
        variables = scipy_io.loadmat(path, **options)
    return dict(leaf for name, value in variables.items() if name[:2] != "__" for leaf in leaves(name, value))


def assert_same(path):
    # SciPy gives the type of the class only on request, and then drops imaginary parts.
    ours, stored, typed = read(path), judged(path), judged(path, mat_dtype=True)
    assert ours.keys() == stored.keys(), path
    for name, values in stored.items():
        if values is None:
            assert ours[name] is None
            continue
        expected = values if values.dtype.kind == "c" else typed[name]
        expected = expected.astype(expected.dtype.newbyteorder("="))
        np.testing.assert_array_equal(ours[name], expected, f"{path}:{name}", strict=True)


@pytest.mark.parametrize(("variables", "options"), FORMS)
def test_values_shapes_and_types(cli, small_blocks, variables, options):
    scipy_io.savemat("a.mat", variables, **options)
    assert_same("a.mat")
    assert small_blocks.json("print", "a.mat:m[::-1, 1:3]")["values"] == CUBE[0][::-1, 1:3].tolist()
    cli("copy", "a.mat", "a.npz")
    cli("diff", "a.npz", "a.mat")


def test_structs_and_cells_are_groups(cli):
    scipy_io.savemat("a.mat", NESTED, do_compression=True)
    assert cli.json("print", "a.mat:s/inner/name")["values"] == ["Größe"]
    assert cli.json("print", "a.mat:cells/1/0")["values"] == [[0, 1, 2]]
    assert cli.json("print", "a.mat:records/1/a")["values"] == [[3]]


@pytest.mark.parametrize("version", "45")
def test_a_sparse_matrix_is_listed_with_the_reason(cli, version):
    scipy_io.savemat("a.mat", {"thin": sparse.eye(3).tocsc(), "m": CUBE[0]}, format=version)
    assert "sparse matrix" in cli("inspect", "a.mat").out
    assert "full(x)" in cli.fails("print", "a.mat:thin")
    assert cli("reduce", "a.mat:m").out == "66.0\n"


def test_only_a_compressed_variable_must_fit_the_budget(cli):
    values = np.ones((500, 500))
    scipy_io.savemat("plain.mat", {"v": values})
    scipy_io.savemat("packed.mat", {"v": values}, do_compression=True)
    assert cli("reduce", "plain.mat:v", "--memory", "1M").out == "250000.0\n"
    assert "--memory" in cli.fails("reduce", "packed.mat:v", "--memory", "1M")
    cli("inspect", "packed.mat", "--memory", "1M")


@pytest.mark.parametrize(("variables", "options"), FORMS)
def test_a_cut_file_is_refused(cli, variables, options):
    scipy_io.savemat("a.mat", variables, **options)
    data = Path("a.mat").read_bytes()
    for size in (50, 140, len(data) - 1):
        Path("cut.mat").write_bytes(data[:size])
        assert "truncated" in cli.fails("inspect", "cut.mat")


@pytest.mark.parametrize("variables", [{"v": CUBE}, {"v": {"w": CUBE, "x": CUBE}}])
def test_a_wrong_checksum_is_refused(cli, variables):
    scipy_io.savemat("a.mat", variables, do_compression=True)
    data = Path("a.mat").read_bytes()
    Path("a.mat").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert "damaged" in cli.fails("check", "a.mat")


def test_nesting_has_a_limit(cli):
    value = 1.0
    for _ in range(110):
        value = {"f": value}
    scipy_io.savemat("deep.mat", {"v": value})
    assert "100 deep" in cli.fails("inspect", "deep.mat")


@pytest.mark.parametrize("form", ["4", "plain", "compressed"])
def test_damage_gives_values_or_a_message(form):
    variables = FLAT if form == "4" else {"v": {**FLAT, "c": NESTED["cells"]}}
    scipy_io.savemat("a.mat", variables, format="4" if form == "4" else "5")
    data, refused = Path("a.mat").read_bytes(), 0
    head = data[: 0 if form == "4" else 128]
    for body in mutations(data[len(head) :], 120):
        if form == "compressed":
            body = struct.pack("<2I", 15, len(packed := zlib.compress(body))) + packed
        Path("bad.mat").write_bytes(head + body)
        try:
            read("bad.mat")
        except TensorError:
            refused += 1
    assert 0 < refused < 120


def test_files_of_other_software(cli, reference_data):
    paths = sorted((reference_data / "more-formats/mat").glob("*.mat"))
    assert paths
    for path in paths:
        assert_same(path)
        cli("inspect", path)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_many_compressed_inputs_are_decoded_a_few_times(cli, monkeypatch, dtype):
    matlab = pytest.importorskip("scipy.io.matlab")
    arrays = [(np.arange(300 * 400).reshape(300, 400) % (number + 7)).astype(dtype) for number in range(24)]
    for number, array in enumerate(arrays):
        matlab.savemat(f"m_{number}.mat", {"x": array}, do_compression=True)
    calls, load = [], matlab.loadmat
    monkeypatch.setattr(matlab, "loadmat", lambda *words, **keys: calls.append(1) or load(*words, **keys))
    cli("reduce", "m_*.mat:x", "--across", "-o", "sum.npy", "--memory", "8M", "--threads", "1")
    assert np.array_equal(np.load("sum.npy"), sum(arrays))
    assert len(calls) == 4 * len(arrays)
