"""The quantized weights of ONNX models. ONNX Runtime quantizes them, and is the judge of their values."""

import os

import numpy as np
import onnx
import pytest
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

import tensorcli
from tests.model_files import assert_same, check_regions
from tests.models import assert_holds
from tests.opening import open_container
from tests.test_gguf_onnx_real_models import downloaded

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
EYE = np.eye(80, dtype="f4")


def noise(*shape):
    return np.random.default_rng(shape).normal(0, 0.1, shape).astype("f4")


def save(path, nodes, tensors, inputs=(), outputs=("y",)):
    graph = make_graph(
        nodes,
        "model",
        [make_tensor_value_info(*each) for each in inputs],
        [make_tensor_value_info(name, FLOAT, None) for name in outputs],
        [from_array(np.asarray(values), name) for name, values in tensors.items()],
    )
    opsets = [make_opsetid("", 21), make_opsetid("com.microsoft", 1)]
    onnx.save(make_model(graph, opset_imports=opsets, ir_version=10), path)


def run(path, **inputs):
    return pytest.importorskip("onnxruntime").InferenceSession(path).run(None, inputs)


def encodings(cli, path):
    return {each["name"]: each["storage"]["encoding"] for each in cli.json("inspect", path)["tensors"]}


def require_near_original(cli):
    cli("diff", "q.onnx", "m.onnx", "--any-dtype", "--table", "--max-rel-l2", "0.2")
    cli("diff", "q.onnx", "m.onnx", code=1)


@pytest.mark.parametrize(
    ("dtype", "scale_shape", "attributes"),
    [
        ("int8", (), {}),
        ("uint8", (6,), {"axis": 0}),
        ("int8", (6,), {}),
        ("int4", (6, 2), {"axis": -1, "block_size": 4}),
        ("uint4", (3, 6), {"axis": 0, "block_size": 2}),
        ("uint16", (), {}),
    ],
)
def test_dequantize_linear(cli, dtype, scale_shape, attributes):
    random = np.random.default_rng(0)
    codes, zeros = (random.integers(0, 8, shape).astype(dtype) for shape in ((6, 6), scale_shape))
    tensors = {"w_quantized": codes, "s": random.random(scale_shape, "f4"), "z": zeros}
    tensors["s"] = np.float32(tensors["s"])
    save("q.onnx", [make_node("DequantizeLinear", list(tensors), ["y"], **attributes)], tensors)
    assert encodings(cli, "q.onnx") == {"w": f"onnx-{dtype}"}
    assert [each["name"] for each in cli.json("inspect", "q.onnx", "--stored")["tensors"]] == list(tensors)
    # No other format has the graph that explains the parts.
    cli("copy", "q.onnx", "o.safetensors")
    assert_holds("o.safetensors", {"w": tensorcli.load("q.onnx:w")})
    check_regions(open_container("q.onnx").find("w").open(), run("q.onnx")[0])


def test_a_subgraph_may_use_the_codes_of_the_graph_around_it(cli):
    dequantize = make_node("DequantizeLinear", ["w", "s"], ["inner"])
    output = [make_tensor_value_info("inner", FLOAT, None)]
    branch = make_graph([dequantize], "branch", [], output, [from_array(np.float32(0.5), "s")])
    choice = make_node("If", ["flag"], ["y"], "choice", then_branch=branch)
    save("q.onnx", [choice], {"w": np.int8([2, 4]), "s": np.float32(7)})
    assert tensorcli.load("q.onnx:w").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([("DequantizeLinear", ["w", "x"], ["y"])], "not one stored tensor"),
        ([("DequantizeLinear", ["w", "three"], ["y"])], "do not fit"),
        ([("DequantizeLinear", ["w", "one"], ["y"]), ("DequantizeLinear", ["w", "two"], ["z"])], "different"),
        ([("Gather", ["w", "x"], ["g"]), ("DequantizeLinear", ["g", "two"], ["y"])], "Gather"),
        (
            [("MatMulInteger", ["x", "w"], ["p"]), ("Cast", ["p"], ["c"]), ("Mul", ["c", "one"], ["y"])],
            "settle",
        ),
        ([("MatMulNBits", ["x", "w", "two"], ["y"])], "K is 0"),
    ],
)
def test_what_the_graph_does_not_settle_is_refused(cli, nodes, words):
    scales = {name: np.ones(count, "f4") for count, name in enumerate(["one", "two", "three"], 1)}
    save("q.onnx", [make_node(*each) for each in nodes], {"w": np.ones((2, 2), "u1"), **scales})
    said = cli.fails("reduce", "q.onnx:w")
    assert "q.onnx:w" in said and words in said
    assert cli.json("print", "q.onnx:w[0, 0]", "--scale", "3")["values"] == 3


def test_codes_for_an_unknown_operator_are_not_taken_for_values(cli):
    tensors = {"w_quantized": np.ones((2, 2), "i1"), "w_scale": np.float32(2), "w_zero_point": np.int8(0)}
    save("q.onnx", [make_node("DynamicQuantizeLSTM", ["x", *tensors], ["y"])], tensors)
    assert "q.onnx:w: the graph does not settle" in cli.fails("copy", "q.onnx", "o.npz", "--dtype", "f16")
    assert cli.json("reduce", "q.onnx:w_quantized", "--op", "max")["values"] == 1


def test_integers_that_nothing_scales_stay_integers(cli):
    save("q.onnx", [make_node("MatMulInteger", ["x", "w"], ["y"])], {"w": np.ones((2, 2), "i1")})
    assert encodings(cli, "q.onnx") == {"w": None}


def save_network():
    nodes = [
        make_node("Conv", ["image", "kernel", "kernel_bias"], ["convolved"]),
        make_node("Gather", ["table", "ids"], ["rows"]),
        make_node("MatMul", ["x", "matrix"], ["y"]),
    ]
    tensors = {
        "kernel": noise(4, 4, 3, 3),
        "kernel_bias": noise(4),
        "table": noise(80, 64),
        "matrix": noise(80, 80),
    }
    inputs = [("x", FLOAT, EYE.shape), ("ids", INT64, [80]), ("image", FLOAT, [1, 4, 5, 5])]
    save("m.onnx", nodes, tensors, inputs, ["y", "rows", "convolved"])
    return {"x": EYE, "ids": np.arange(80), "image": noise(1, 4, 5, 5)}


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantization(cli, per_channel):
    quantization, inputs = pytest.importorskip("onnxruntime.quantization"), save_network()
    quantization.quantize_dynamic("m.onnx", "q.onnx", per_channel=per_channel, reduce_range=True)
    product, rows, _ = run("q.onnx", **inputs)
    np.testing.assert_allclose(tensorcli.load("q.onnx:matrix"), product, 1e-6)
    assert_same(tensorcli.load("q.onnx:table"), rows)
    # The quantizer adds a shape for the bias.
    cli("diff", "q.onnx", "m.onnx", "--any-dtype", "--max-rel-l2", "0.05", "--exclude", "*reshape_shape*")


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_static_quantization(cli, form, per_channel):
    quantization, inputs = pytest.importorskip("onnxruntime.quantization"), save_network()
    model = onnx.load("m.onnx")
    model.graph.node.append(make_node("Gemm", ["x", "square", "square_bias"], ["z"], transB=1))
    model.graph.initializer.extend(
        [from_array(noise(80, 80).T * 3, "square"), from_array(noise(80), "square_bias")]
    )
    model.graph.output.append(make_tensor_value_info("z", FLOAT, None))
    onnx.save(model, "m.onnx")

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(
        "m.onnx",
        "q.onnx",
        Calibration(),
        quant_format=getattr(quantization.QuantFormat, form),
        activation_type=quantization.QuantType.QUInt8,
        per_channel=per_channel,
    )
    found = encodings(cli, "q.onnx")
    assert [found[name] for name in ("kernel", "kernel_bias", "square")] == [
        "onnx-int8",
        "onnx-int32",
        "onnx-int8",
    ]
    cli("diff", "q.onnx", "m.onnx", "--any-dtype", "--max-rel-l2", "0.02")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_weights_in_4_bits(cli, symmetric, form):
    nbits, inputs = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer"), save_network()
    operators = ("MatMul", "Gather") if form == "QOperator" else ("MatMul",)
    quantizer = nbits.MatMulNBitsQuantizer(
        onnx.load("m.onnx"),
        block_size=32,
        is_symmetric=symmetric,
        quant_format=getattr(nbits.QuantFormat, form),
        op_types_to_quantize=operators,
    )
    quantizer.process()
    onnx.save(quantizer.model.model, "q.onnx")
    require_near_original(cli)
    product, rows, _ = run("q.onnx", **inputs)
    np.testing.assert_allclose(tensorcli.load("q.onnx:matrix"), product, atol=1e-6)
    assert_same(tensorcli.load("q.onnx:table"), rows)


@pytest.mark.parametrize("kind", ["fp4", "nf4"])
def test_the_tables_of_bitsandbytes(cli, kind):
    bnb4, inputs = pytest.importorskip("onnxruntime.quantization.matmul_bnb4_quantizer"), save_network()
    quantizer = bnb4.MatMulBnb4Quantizer(onnx.load("m.onnx"), ["fp4", "nf4"].index(kind), 64)
    quantizer.process()
    onnx.save(quantizer.model.model, "q.onnx")
    assert encodings(cli, "q.onnx")["matrix"] == f"onnx-{kind}"
    require_near_original(cli)
    np.testing.assert_allclose(tensorcli.load("q.onnx:matrix"), run("q.onnx", **inputs)[0], 1e-6)


@pytest.mark.parametrize(("bits", "zeros"), [(2, "u1"), (8, "u1"), (8, None), (4, "f4"), (4, "groups")])
def test_the_other_forms_of_matmul_n_bits(bits, zeros):
    random = np.random.default_rng(bits)
    tensors = {"w_Q4": random.integers(0, 256, (7, 3, 4 * bits), "u1"), "s": noise(21)}
    if zeros:
        tensors["z"] = random.integers(0, 256, (7, -(-3 * bits // 8)), "u1") if zeros == "u1" else noise(7, 3)
    if zeros == "groups":
        tensors["g"] = random.integers(0, 3, 96, "i4")
    node = make_node(
        "MatMulNBits", ["x", *tensors], ["y"], domain="com.microsoft", K=96, N=7, bits=bits, block_size=32
    )
    save("q.onnx", [node], tensors, [("x", FLOAT, [96, 96])])
    np.testing.assert_allclose(
        tensorcli.load("q.onnx:w"), run("q.onnx", x=np.eye(96, dtype="f4"))[0], atol=1e-5
    )


@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_table_that_is_packed_into_bytes(has_zeros):
    random = np.random.default_rng(0)
    tensors = {"w": random.integers(0, 256, (5, 24), "u1"), "ids": np.arange(5), "s": noise(5, 3)}
    tensors |= {"z": random.integers(0, 256, (5, 2), "u1")} if has_zeros else {}
    node = make_node("GatherBlockQuantized", list(tensors), ["y"], domain="com.microsoft", block_size=16)
    save("q.onnx", [node], tensors)
    assert_same(tensorcli.load("q.onnx:w"), run("q.onnx")[0])


@pytest.mark.skipif(
    os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="TENSORCLI_REFERENCE_MODELS is not 1"
)
def test_the_published_minilm_against_its_original(cli):
    line = ("diff", downloaded("model_quantized.onnx"), downloaded("model.onnx"), "--any-dtype", "--table")
    errors = [
        each["rel_l2"] for each in cli.json(*line, "--max-rel-l2", "0.2")["tensors"] if each.get("rel_l2")
    ]
    assert len(errors) == 39 and np.median(errors) < 0.02
