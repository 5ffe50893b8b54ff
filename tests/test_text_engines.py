"""Text, C headers, classic netCDF and MATLAB give the same results on every engine."""

from pathlib import Path

import numpy as np
import pytest

from tests.engine_rigs import cluster, device  # noqa: F401

scipy_io = pytest.importorskip("scipy.io")


@pytest.fixture(params=["dask", "gpu"])
def engine(request):
    if request.param == "dask":
        return "--engine", "dask", "--scheduler", request.getfixturevalue("cluster").address
    request.getfixturevalue("device")
    return "--engine", "gpu"


def test_reading_and_writing(cli, engine, monkeypatch):
    monkeypatch.setattr("tensorcli.formats.text.reader._HELD_BYTES", 100)
    values = np.arange(60.0).reshape(6, 10) / 4
    np.savetxt("a.csv", values, delimiter=",")
    scipy_io.savemat("plain.mat", {"v": values})
    scipy_io.savemat("packed.mat", {"s": {"v": values}}, do_compression=True)
    with scipy_io.netcdf_file("a.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 10)
        for name in "uv":
            file.createVariable(name, "d", ("t", "x"))[:] = values
    for address in ("a.csv", "plain.mat:v", "packed.mat:s/v", "a.nc:v"):
        cli("transform", address, "--expr", "2 * x", "-o", "o.csv", "--force", "--memory", "16K", *engine)
        np.testing.assert_array_equal(np.loadtxt("o.csv", delimiter=","), 2 * values)
    cli("copy", "a.csv", "here.h")
    cli("copy", "a.csv", "there.h", "--memory", "16K", *engine)
    assert Path("there.h").read_text() == Path("here.h").read_text().replace("HERE", "THERE")
