"""The sources of GGUF and ONNX on Dask's workers and the GPU's stand-in."""

import gguf
import numpy as np
import pytest

from tests import test_gguf, test_onnx
from tests.conftest import Cli

pytest_plugins = ["tests.engine_rigs"]


@pytest.mark.parametrize("engine", ["dask", "gpu"])
def test_every_kind_of_source_reads_on_the_engine(request, engine):
    rig = request.getfixturevalue("cluster" if engine == "dask" else "device")
    options = ["--scheduler", rig.address] if engine == "dask" else ["--engine", "gpu"]
    work_done = rig.tasks_run if engine == "dask" else rig.launches.total
    values = np.random.default_rng(0).standard_normal((40, 64), "f4")
    blocks, dense = gguf.quantize(values, gguf.GGMLQuantizationType.Q4_0), np.tril(values)
    integers, nibbles = (test_onnx.random_values(code, values.shape) for code in (5, 22))
    test_gguf.save("m.gguf", {"q": (blocks, gguf.GGMLQuantizationType.Q4_0)})
    test_onnx.save(
        [test_onnx.in_typed_field("varints", 5, integers), test_onnx.in_typed_field("int4", 22, nibbles)],
        [test_onnx.constant("unpacked", value_floats=values.ravel().tolist())],
        [test_onnx.sparse_of(dense, np.flatnonzero(dense), "sparse")],
    )
    expected = {
        "m.gguf:q": gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_0),
        "m.onnx:varints": integers,
        "m.onnx:int4": nibbles.astype("i1"),
        "m.onnx:unpacked": values.ravel(),
        "m.onnx:sparse": dense,
    }
    for address, array in expected.items():
        before = work_done()
        Cli(*options, "--memory", "128K")("transform", address, "--expr", "x * 2.0", "-o", "o.npy", "--force")
        assert work_done() > before
        np.testing.assert_array_equal(np.load("o.npy"), array * 2.0)
