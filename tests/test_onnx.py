"""ONNX models and tensors, judged by the onnx package."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.address import normal_name
from tensorcli.formats.onnx import model, reader, wire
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

onnx = pytest.importorskip("onnx")
helper, TensorProto, from_array = onnx.helper, onnx.TensorProto, onnx.numpy_helper.from_array

VALUES = np.random.default_rng(0).standard_normal((5, 7)).astype("f4")
# NumPy has no types narrower than a byte. These are their bits, and what they are read as.
PACKED = {
    **{f"int{bits}": (bits, "i1") for bits in (2, 4)},
    **{f"uint{bits}": (bits, "u1") for bits in (2, 4)},
    "float4_e2m1fn": (4, "f4"),
    "float6_e2m3fn": (6, "f4"),
    "float6_e3m2fn": (6, "f4"),
}


def graph_of(initializers=(), nodes=(), sparse=()):
    return helper.make_graph(nodes, "graph", [], [], initializers, sparse_initializer=sparse)


def save(*parts, path="m.onnx", **options):
    Path(path).write_bytes(helper.make_model(graph_of(*parts), **options).SerializeToString())
    return path


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


def branching(name, output, inner):
    return helper.make_node("If", ["c"], [output], name, then_branch=inner, else_branch=graph_of())


def judged(tensor, folder=""):
    values = onnx.numpy_helper.to_array(tensor, str(folder))
    return values.astype(PACKED[values.dtype.name][1]) if values.dtype.name in PACKED else values


def judged_graph(graph, folder="", prefix=""):
    found = {prefix + tensor.name: judged(tensor, folder) for tensor in graph.initializer}
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant":
                found[prefix + node.output[0]] = judged(attribute.t, folder)
            elif attribute.HasField("g"):
                owner = node.name or f"{node.op_type}_{node.output[0]}"
                found |= judged_graph(attribute.g, folder, f"{prefix}{owner}/{attribute.name}/")
    return {normal_name(name): values for name, values in found.items()}


def check_model(path):
    expected = judged_graph(onnx.load(path, load_external_data=False).graph, Path(path).parent)
    sources = sources_of(path)
    assert list(sources) == list(expected) and sources
    for name, source in sources.items():
        check_regions(source, expected[name])


def varint(value):
    value %= 1 << 64
    return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])


def field(number, value):
    """By hand, for what the package would not write."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def random_values(code, shape):
    dtype, draw = helper.tensor_dtype_to_np_dtype(code), np.random.default_rng(code)
    if code == TensorProto.STRING:
        return draw.choice(["", "a", "né", "x" * 200], shape).astype(object)
    limit = 2 if code == TensorProto.BOOL else 1 << PACKED.get(dtype.name, (8,))[0]
    return draw.integers(0, limit, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)


def in_typed_field(name, code, values):
    """The package's own make_tensor rounds and clips, so the stored bits are put in directly."""
    tensor = from_array(values, name)
    if code != TensorProto.STRING:
        target = helper.tensor_dtype_to_field(code)
        stored = {"float_data": "f4", "double_data": "f8"}.get(target, f"u{values.itemsize}")
        data = values.tobytes() if values.dtype.name.startswith("float6") else tensor.raw_data
        numbers = np.frombuffer(data, values.dtype if values.dtype.kind == "i" else stored)
        tensor.ClearField("raw_data")
        getattr(tensor, target).extend(numbers.tolist())
    return tensor


@pytest.mark.parametrize("code", TensorProto.DataType.values()[1:], ids=TensorProto.DataType.Name)
def test_every_type_as_raw_data_and_in_its_typed_field(cli, code):
    tensors = []
    for shape in [(3, 5, 7), (), (0, 2)]:
        values = random_values(code, shape)
        tensors += [
            from_array(values, f"raw{len(shape)}"),
            in_typed_field(f"typed{len(shape)}", code, values),
        ]
    check_model(save(tensors))
    assert len(cli.json("inspect", "m.onnx", "--stats")["tensors"]) == 6
    cli("print", "m.onnx:typed3[1]")


def test_long_runs_of_varints(cli):
    draw = np.random.default_rng(0)
    values = draw.integers(-(2**63), 2**63, (90, 700)) >> draw.integers(0, 64, (90, 700))
    check_model(save([in_typed_field("w", TensorProto.INT64, values)]))
    cli("copy", "m.onnx:w", "w.npy", "--memory", "1M")
    assert_same(np.load("w.npy"), values)


def test_fields_that_are_unpacked_split_or_out_of_order():
    floats = b"".join(b"\x25" + struct.pack("<f", value) for value in (1.5, 2.5))
    integers = field(7, -5) + field(7, varint(300) + varint(7)) + field(7, 1 << 40)
    Path("f.pb").write_bytes(
        floats + field(1, varint(2) + varint(2)) + field(4, VALUES[0, :2].tobytes()) + field(2, 1)
    )
    Path("i.pb").write_bytes(field(99, b"unknown") + integers + field(2, 7) + field(1, 4))
    for stem in "fi":
        check_regions(sources_of(f"{stem}.pb")[stem], judged(onnx.load_tensor(f"{stem}.pb")))


def test_constants_of_every_form_go_by_their_output():
    forms = {
        "value_float": np.float32(1.5),
        "value_floats": np.array([1.5, -2, 3], "f4"),
        "value_int": np.int64(-7),
        "value_ints": np.array([1, -(2**40), 300]),
        "value_string": np.array("né", object),
        "value_strings": np.array(["a", "bc"], object),
    }
    nodes = [constant(key, **{key: values.tolist()}) for key, values in forms.items()]
    zero = constant("zero", value_int=0)
    zero.attribute[0].ClearField("i")
    others = [
        helper.make_node("ConstantOfShape", ["s"], ["fill"], value=from_array(VALUES[0, :1])),
        helper.make_node("Constant", [], ["foreign"], domain="custom", value_int=1),
    ]
    sources = sources_of(
        save([], [*nodes, zero, *others, constant("/fc/c", value=from_array(VALUES, "own"))])
    )
    expected = {**forms, "zero": np.int64(0), "fc/c": VALUES}
    assert list(sources) == list(expected)
    for name, values in expected.items():
        assert_same(read_whole(sources[name]), np.asarray(values))


def test_subgraphs_and_functions_are_groups(cli):
    inner = graph_of([from_array(VALUES + 2, "w")])
    outer = graph_of([from_array(VALUES + 1, "w")], [branching("", "y", inner)])
    check_model(save([from_array(VALUES, "w")], [branching("choice", "z", outer)]))
    assert list(sources_of("m.onnx")) == [
        "w",
        "choice/then_branch/w",
        "choice/then_branch/If_y/then_branch/w",
    ]
    referring = constant("given")
    referring.attribute.add(name="value_int", ref_attr_name="n", type=onnx.AttributeProto.INT)
    function = helper.make_function("local", "Scale", [], [], [constant("k", value_int=3), referring], [])
    save([], [branching("same", "a", inner), branching("same", "b", outer)], functions=[function])
    listing = cli("inspect", "m.onnx", "--json")
    assert "repeats names" in listing.err
    assert {each["name"] for each in listing.json["tensors"]} == {
        "same/then_branch/w",
        "same/then_branch/w_1",
        "same/then_branch/If_y/then_branch/w",
        "functions/Scale/k",
    }


def sparse_of(dense, indices, name="s"):
    values = from_array(dense[dense != 0], name)
    return helper.make_sparse_tensor(values, from_array(np.asarray(indices, "i8")), dense.shape)


@pytest.mark.parametrize("positions", [np.flatnonzero, np.argwhere])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_sparse_tensors_read_as_dense(positions, share):
    draw = np.random.default_rng(0)
    dense = np.where(draw.random((4, 150, 200)) < share, draw.random((4, 150, 200), "f4") + 1, np.float32(0))
    sparse = sparse_of(dense, positions(dense))
    sources = sources_of(save([], [constant("c", sparse_value=sparse)], [sparse]))
    assert list(sources) == ["s", "c"]
    for source in sources.values():
        check_regions(source, dense)


@pytest.mark.parametrize(
    ("indices", "cause"),
    [
        ([1, 4], "outside"),
        ([[0, 0], [0, 2]], "outside"),
        ([3, 0], "ascend"),
        ([0, 0], "ascend"),
        ([0], "fit"),
    ],
)
def test_unsound_sparse_indices_are_refused(cli, indices, cause):
    assert cause in cli.fails("print", save([], [], [sparse_of(np.eye(2), indices)]))


def test_the_models_description_is_its_attributes(cli):
    proto = helper.make_model(
        graph_of(), ir_version=9, producer_name="me", opset_imports=[helper.make_opsetid("", 17)]
    )
    helper.set_model_props(proto, {"labels": "cat,dog", "ir_version": "mine"})
    onnx.save(proto, "m.onnx")
    assert cli.json("inspect", "m.onnx", "--attrs")["groups"][0]["attrs"] == {
        "ir_version": 9,
        "producer_name": "me",
        "opset.ai.onnx": 17,
        "labels": "cat,dog",
        "metadata.ir_version": "mine",
    }


def test_commands_take_onnx_names_and_lone_tensors(cli):
    save([from_array(VALUES, "encoder.fc.weight"), from_array(VALUES, "onnx::MatMul_7")])
    assert cli.json("print", "m.onnx:encoder.fc.weight[:4, :4]")["values"] == VALUES[:4, :4].tolist()
    onnx.save_tensor(from_array(VALUES, "logits"), "output_0.pb")
    np.save("golden.npy", VALUES)
    for address in ("output_0.pb", "output_0.pb:logits", "m.onnx:onnx::MatMul_7"):
        cli("diff", address, "golden.npy")
    cli("diff", "-", "golden.npy", stdin=Path("output_0.pb").read_bytes())
    cli("diff", "-", "m.onnx", stdin=Path("m.onnx").read_bytes())
    cli("copy", "m.onnx", "m.safetensors")
    cli("diff", "m.onnx", "m.safetensors")
    assert "does not write" in cli.fails("copy", "golden.npy", "new.onnx")


def external(location, **entries):
    tensor = TensorProto(name="w", data_type=1, dims=VALUES.shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data_as_the_package_saves_it(in_one_file):
    os.mkdir("model")
    proto = helper.make_model(graph_of([from_array(VALUES + at, f"w{at}") for at in range(3)]))
    options = {"all_tensors_to_one_file": in_one_file, "location": "data", "size_threshold": 0}
    onnx.save(proto, "model/m.onnx", save_as_external_data=True, **options)
    assert len(os.listdir("model")) == (2 if in_one_file else 4)
    check_model("model/m.onnx")


def test_external_data_is_found_beside_a_symlink_as_in_a_hub_cache():
    os.makedirs("snapshot/weights")
    os.mkdir("blobs")
    save([external("weights/w.bin")], path="blobs/a")
    VALUES.tofile("blobs/b")
    os.symlink("../blobs/a", "snapshot/m.onnx")
    os.symlink("../../blobs/b", "snapshot/weights/w.bin")
    assert_same(read_whole(sources_of("snapshot/m.onnx")["w"]), VALUES)


@pytest.mark.parametrize(
    "location", ["../w.bin", "sub/../../w.bin", "..\\w.bin", "{here}/w.bin", "file://{here}/w.bin"]
)
def test_external_data_outside_the_folder_is_refused(cli, location):
    os.makedirs("model/sub")
    VALUES.tofile("w.bin")
    path = save([external(location.format(here=os.getcwd()))], path="model/m.onnx")
    assert "outside the model's folder" in cli.fails("print", path)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (lambda: external("gone.bin"), "'gone.bin' is missing"),
        (lambda: external(""), "no location"),
        (lambda: external("w.bin", offset=4), "w.bin is truncated"),
        (lambda: external("w.bin", offset=-4), "the offset '-4'"),
        (lambda: external("w.bin", length=8), "has 8 bytes of data"),
        (lambda: TensorProto(name="w", data_type=1, dims=[3], raw_data=bytes(8)), "takes 12"),
        (lambda: TensorProto(name="w", data_type=1, dims=[3]), "has 0 bytes"),
        (lambda: TensorProto(name="w", data_type=7, dims=[3], int64_data=[1]), "cannot be 3 numbers"),
        (lambda: TensorProto(name="w", data_type=7, dims=[3], int64_data=[999, 999]), "has 2 values"),
        (lambda: TensorProto(name="w", data_type=8, dims=[3], string_data=[b"a"]), "has 1 strings"),
        (lambda: TensorProto(name="w", data_type=1, dims=[-1]), "impossible shape"),
        (lambda: TensorProto(name="w", data_type=1, dims=[1] * 40, float_data=[1]), "32 axes"),
        (lambda: TensorProto(name="w", dims=[0]), "no type"),
    ],
)
def test_an_inconsistent_tensor_is_refused_with_the_cause(cli, tensor, cause):
    VALUES.tofile("w.bin")
    assert cause in cli.fails("print", save([tensor()]))


def test_a_type_that_cannot_be_read_is_listed_with_the_reason_and_hides_nothing(cli):
    save([TensorProto(name="odd", data_type=99, dims=[4], raw_data=b"\1"), from_array(VALUES, "w")])
    odd, sound = cli.json("inspect", "m.onnx")["tensors"]
    assert (
        (odd["shape"], odd["dtype"]) == ([4], "unknown")
        and "number 99" in odd["error"]
        and not sound.get("error")
    )


def test_other_protocol_buffers_are_refused(cli):
    Path("frozen.pb").write_bytes(field(1, field(1, b"input") + field(2, b"Placeholder")))
    assert "TensorFlow" in cli.fails("inspect", "frozen.pb")
    onnx.save_tensor(onnx.numpy_helper.from_list([VALUES]), "list.pb")
    assert "sequence" in cli.fails("inspect", "list.pb")


def test_limits(cli, monkeypatch):
    graph = b""
    for _ in range(model.MAX_NESTING + 1):
        graph = field(1, field(4, b"Loop") + field(5, field(1, b"body") + field(6, graph)))
    Path("deep.onnx").write_bytes(field(7, graph))
    assert "deeper than the limit of 64" in cli.fails("inspect", "deep.onnx")
    assert "4096 characters" in cli.fails("inspect", save([from_array(VALUES, "w" * 5000)]))
    save([from_array(VALUES, f"w{at}") for at in range(9)], [constant("c", value_int=1)])
    for module, limit in [
        (model, "MAX_TENSORS"),
        (model, "MAX_PARTS"),
        (wire, "MAX_FIELDS"),
        (wire, "MAX_HELD_BYTES"),
    ]:
        with monkeypatch.context() as lowered:
            lowered.setattr(module, limit, 2)
            assert "limit of 2 " in cli.fails("inspect", "m.onnx")


@pytest.mark.parametrize(
    ("one", "count", "limit"),
    [(b"\x18\x81\x01", 210_000, "200,000 fields"), (b"\x0a\x03\x22\x01A", 110_000, "100,000 entries")],
    ids=["numbers", "nodes"],
)
def test_a_long_message_is_counted_before_it_is_parsed(cli, monkeypatch, one, count, limit):
    for name, value in {"MAX_FIELDS": 200_000, "MAX_ENTRIES": 100_000, "_USUAL_FIELDS": 100}.items():
        monkeypatch.setattr(wire, name, value)
    parsed, parse = [], wire.ProtobufReader._field_at
    monkeypatch.setattr(
        wire.ProtobufReader, "_field_at", lambda *arguments: parsed.append(1) or parse(*arguments)
    )
    weight = field(5, from_array(np.ones(99), "w").SerializeToString())
    Path("m.onnx").write_bytes(field(7, one * 999 + weight + one * count))
    assert limit in cli.fails("inspect", "m.onnx") and len(parsed) < count // 10
    Path("m.onnx").write_bytes(field(7, one * 999 + weight + one * 999))
    assert list(sources_of("m.onnx")) == ["w"]


def test_the_short_way_through_a_long_graph_misses_no_tensor(monkeypatch):
    body = helper.make_graph([], "g", [], [], [from_array(np.ones(1, "u1"), "b")])
    plain = helper.make_node("Op", ["x"] * 9, ["y"], "n", "doc", i=1, f=0.5, s="t", ints=[1], floats=[0.5])
    holders = [
        constant("c", value_int=1),
        constant("d", value_floats=[1.0]),
        helper.make_node("Loop", ["x"], ["y"], "loop", a=1, body=body),
        helper.make_node("Op", ["x"], ["y"], "many", bodies=[body, body]),
    ]
    path = save([], [*[plain] * 500, *holders, plain])
    names = list(sources_of(path))
    assert len(names) == 5
    monkeypatch.setattr(wire, "_USUAL_FIELDS", 20)
    # The plain nodes alone have ten times as many.
    monkeypatch.setattr(wire, "MAX_FIELDS", 1200)
    assert list(sources_of(path)) == names


def test_tensors_are_counted_before_all_are_parsed(cli, monkeypatch):
    monkeypatch.setattr(model, "MAX_TENSORS", 50)
    parsed, parse = [], model.TensorParser.dense
    monkeypatch.setattr(model.TensorParser, "dense", lambda *arguments: parsed.append(1) or parse(*arguments))
    constants = [constant(f"c{at}", value=from_array(np.ones(1))) for at in range(40)]
    message = cli.fails("inspect", save([from_array(VALUES, f"w{at}") for at in range(20)], constants))
    assert "limit of 50 tensors" in message and "not a valid" not in message and len(parsed) == 5
    assert len(sources_of(save([from_array(VALUES, f"w{at}") for at in range(50)]))) == 50


def test_the_long_lists_of_other_operators_are_passed_over(monkeypatch):
    monkeypatch.setattr(wire, "MAX_FIELDS", 100)
    forest = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], nodes_treeids=range(1000))
    assert list(sources_of(save([from_array(VALUES, "w")], [forest]))) == ["w"]


def test_a_listing_passes_over_the_data_and_a_slice_reads_itself(cli):
    large = np.ones((1024, 512), "f4")
    nodes = [helper.make_node("Softmax", [f"x{at}"], [f"x{at + 1}"], axis=1) for at in range(2000)]
    nodes += [constant(f"c{at}", value=from_array(large)) for at in range(4)]
    save([from_array(large, f"w{at}") for at in range(4)], nodes)
    with counting_reads() as batches:
        container = open_container("m.onnx")
    assert len(batches) < 40 and sum(batches) < 200_000
    with counting_reads() as batches:
        container.find("w2").open().load((range(4), range(4)))
    assert len(batches) == 1 and batches[0] <= 4 * 2048


def test_statistics_do_not_hold_the_tensor(cli):
    with open("w.pb", "wb") as file:
        file.write(field(1, 8 << 20) + field(2, TensorProto.DOUBLE) + b"\x4a" + varint(64 << 20))
        file.truncate(file.tell() + (64 << 20))
    assert peak_memory(lambda: cli("inspect", "w.pb", "--stats", "--memory", "16M")) < 24 << 20


def small_model():
    typed = [in_typed_field(f"t{code}", code, random_values(code, (3,))) for code in (1, 7, 8, 10, 22)]
    nodes = [constant("c", value_ints=[1, -2]), branching("if", "y", graph_of([from_array(VALUES[0], "w")]))]
    return save(typed, nodes, [sparse_of(np.eye(2, dtype="f4"), [0, 3])])


def test_a_file_that_is_cut_anywhere_is_refused():
    lone = from_array(VALUES, "w").SerializeToString()
    for data in (Path(small_model()).read_bytes(), lone):
        assert [size for size in range(1, len(data) + 1) if is_accepted(reader, data[:size])] == [len(data)]


def test_random_damage_never_crashes_the_reader():
    fuzz(reader, small_model(), rounds=400)


def test_files_of_other_programs(cli, reference_data):
    folder = reference_data / "more-formats/onnx"
    models, tensors = sorted(folder.glob("*.onnx")), sorted(folder.glob("*.pb"))
    assert len(models) >= 11 and len(tensors) >= 4
    for path in models:
        check_model(path)
    for path in tensors:
        check_regions(sources_of(path)[path.stem], judged(onnx.load_tensor(path)))
    for path in models + tensors:
        cli("inspect", path, "--stats", "--attrs")
        cli("diff", path, path)
