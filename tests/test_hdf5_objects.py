"""Types, attributes, groups and links, as they are read."""

import os
from contextlib import closing

import h5py
import ml_dtypes
import numpy as np
import pytest
from h5py import h5d, h5s, h5t

from tensorcli.core.nodes import Reference, Unreadable
from tensorcli.core.regions import whole
from tests.opening import open_container


def store_raw(group, name, stored, data, shape):
    made = h5d.create(group.id, name.encode(), stored, h5s.create_simple(shape))
    made.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(data), stored)


def load(name="x", path="a.h5"):
    with closing(open_container(path)) as container:
        source = container.find(name).open()
        return source.load(whole(source.shape))


def wide_integer():
    stored = h5t.STD_U64LE.copy()
    stored.set_size(16)
    stored.set_precision(128)
    return stored


@pytest.mark.parametrize("options", [(), ("--compression", "gzip"), ("--compression", "lzf")])
@pytest.mark.parametrize(
    ("name", "fields"),
    [("bfloat16", (15, 7, 8, 0, 7)), ("float8_e4m3fn", (7, 3, 4, 0, 3)), ("float8_e5m2", (7, 2, 5, 0, 2))],
)
def test_every_bit_pattern_of_a_narrow_float_survives(cli, name, fields, options):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}")
    np.save("a.npy", bits)
    cli("copy", "a.npy", "a.h5:x", "--view", name, *options)
    with h5py.File("a.h5") as file:
        assert file["x"].id.get_type().get_fields() == fields
        ordinary = np.abs(bits.view(dtype).astype("f4")) < 200
        assert np.array_equal(file["x"][()][ordinary], bits.view(dtype)[ordinary].astype("f4"))
    assert (load().dtype, load().tobytes()) == (dtype, bits.tobytes())


def test_big_endian_bfloat16():
    stored = h5t.IEEE_F32BE.copy()
    stored.set_fields(15, 7, 8, 0, 7)
    stored.set_precision(16)
    stored.set_size(2)
    with h5py.File("a.h5", "w") as file:
        store_raw(file, "x", stored, np.array([0x3FC0, 0xC000], ">u2"), (2,))
    assert load().astype("f4").tolist() == [1.5, -2]


def test_types_that_compute_as_numbers(cli):
    twelve_bits = h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("enum", data=[1, 5], dtype=h5py.enum_dtype({"A": 1, "B": 5}, ">i2"))
        store_raw(file, "bits", h5t.STD_B16BE, np.array([1, 258], ">u2"), (2,))
        store_raw(file, "narrow", twelve_bits, np.array([0xFFF, 7], "<u2"), (2,))
        store_raw(file, "native", h5t.COMPLEX_IEEE_F32BE, np.array([1 + 2j], ">c8"), (1,))
        file["matlab"] = np.array([(2, 1)], [("imag", "f8"), ("real", "f8")])
        file["bool"] = [True, False]
        file.create_dataset("array", (2,), np.dtype((">i4", (3,))), chunks=(1,))[1] = [1, 2, 3]
    expected = {
        "enum": ("int16", [1, 5]),
        "bits": ("uint16", [1, 258]),
        "narrow": ("int16", [-1, 7]),
        "native": ("complex64", [[1, 2]]),
        "matlab": ("complex128", [[1, 2]]),
        "bool": ("bool", [True, False]),
        "array": ("int32", [[0, 0, 0], [1, 2, 3]]),
    }
    cli("copy", "a.h5", "b.h5", "--compression", "gzip")
    with h5py.File("a.h5") as old, h5py.File("b.h5") as new:
        assert all(new[name].id.get_type() == old[name].id.get_type() for name in expected)
    for path in ("a.h5", "b.h5"):
        printed = {name: cli.json("print", f"{path}:{name}") for name in expected}
        assert {name: (each["dtype"], each["values"]) for name, each in printed.items()} == expected
    assert cli.json("print", "a.h5:array[:, ::2]")["values"] == [[0, 0], [1, 3]]


def test_strings_sequences_and_references(cli):
    record = np.dtype([("text", h5py.string_dtype()), ("pair", ">i2", (2,)), ("link", h5py.ref_dtype)])
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("text", data=[b"caf\xc3\xa9", b"\xff", b""], dtype=h5py.string_dtype())
        file.create_dataset("rows", (2,), h5py.vlen_dtype(">i4"))[0] = [1, 256]
        file["record"] = np.array([("a", (1, 2), file["rows"].ref)], record)
        file.create_dataset("region", (2,), h5py.regionref_dtype)[0] = file["text"].regionref[1:3]
        store_raw(file, "full", h5t.C_S1, np.array([b"a", b"b"]), (2,))
    cli("copy", "a.h5", "b.h5", "--compression", "gzip")
    for path in ("a.h5", "b.h5"):
        assert load("text", path).tolist() == ["café", "\udcff", ""]
        assert [row.tolist() for row in load("rows", path)] == [[1, 256], []]
        (text, pair, link), *_ = load("record", path)
        assert (text, pair.tolist(), pair.dtype.isnative, link) == ("a", [1, 2], True, Reference("rows"))
        assert load("region", path).tolist() == [Reference("text", "[1:3]"), Reference(None)]
        assert load("full", path).tolist() == [b"a", b"b"]


@pytest.mark.parametrize(
    ("stored", "name"),
    [(wide_integer(), "uint128"), (h5t.UNIX_D32LE, "time32"), (h5t.IEEE_F128LE, "quad-precision float")],
)
def test_a_type_with_no_form_is_named_and_copied_as_it_is(cli, stored, name):
    if "quad" in name and np.finfo(np.longdouble).nmant > 100:
        pytest.skip("long double is quad precision here")
    data = np.arange(2 * stored.get_size(), dtype="u1")
    with h5py.File("a.h5", "w") as file:
        store_raw(file, "x", stored, data, (2,))
        file["y"] = [1]
        h5py.h5a.create(file["y"].id, b"odd", stored, h5s.create_simple((2,))).write(data, stored)
    assert name in cli.fails("print", "a.h5:x")
    cli("copy", "a.h5", "b.h5", "--compression", "gzip")
    with h5py.File("b.h5") as file:
        values, attribute = np.zeros_like(data), np.zeros_like(data)
        file["x"].id.read(h5s.ALL, h5s.ALL, values, stored)
        file["y"].attrs.get_id("odd").read(attribute, stored)
    assert values.tolist() == attribute.tolist() == data.tolist()


def test_attributes():
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=h5py.Empty("f4"), track_order=True)
        dataset.attrs.update(z="text", empty=h5py.Empty("i4"), link=file.ref, big=np.array([1, 2], ">i4"))
        dataset.attrs["tensorcli.layout"] = '{"version": 1, "channels": 3}'
        h5py.h5a.create(dataset.id, b"odd", wide_integer(), h5s.create(h5s.SCALAR))
    with closing(open_container("a.h5")) as container:
        node = container.find("x")
        attrs = node.attrs()
        assert (node.is_null, node.shape, node.layout().geometry.channels) == (True, None, 3)
    assert list(attrs) == ["z", "empty", "link", "big", "odd"]
    assert (attrs["z"], attrs["empty"], attrs["link"], attrs["big"].tolist()) == (
        "text",
        None,
        Reference(""),
        [1, 2],
    )
    assert isinstance(attrs["odd"], Unreadable)


@pytest.fixture
def linked():
    os.mkdir("data")
    with h5py.File("data/other.h5", "w") as file:
        file["g/far"] = [7, 8]
    with h5py.File("data/a.h5", "w") as file:
        file["g/layer10"] = [10]
        file["g/layer2"] = [2]
        file[b"caf\xe9"] = [3]
        file["g/same"] = file["g/layer2"]
        file["g/up"] = file["/"]
        file["soft"] = h5py.SoftLink("/g")
        file["nowhere"] = h5py.SoftLink("/gone")
        file["outside"] = h5py.ExternalLink("other.h5", "/g")
        file["type"] = np.dtype("i4")
    return "data/a.h5"


def test_links_are_listed_and_addresses_pass_through_them(cli, linked):
    listing = cli.json("inspect", linked)
    assert [each["name"] for each in listing["tensors"]] == ["caf\udce9", "g/layer2", "g/layer10"]
    assert [(each["name"], each["kind"], each["target"]) for each in listing["links"]] == [
        ("g/same", "hard", "/g/layer2"),
        ("g/up", "hard", "/"),
        ("nowhere", "soft", "/gone"),
        ("outside", "external", "other.h5:/g"),
        ("soft", "soft", "/g"),
    ]
    for name, values in {"soft/up/g/same": [2], "outside/far": [7, 8], "caf\udce9": [3]}.items():
        assert cli.json("print", f"{linked}:{name}")["values"] == values
    assert "dangling soft link to /gone" in cli.fails("print", f"{linked}:nowhere")
    assert "datatype" in cli.fails("print", f"{linked}:type")


def test_links_survive_a_rewrite(cli, linked):
    cli("copy", linked, "data/b.h5", "--compression", "gzip")
    with h5py.File("data/b.h5") as file:
        assert (file["g/same"], file["g/up"], file["soft"]) == (file["g/layer2"], file["/"], file["g"])
        assert file.get("nowhere", getlink=True).path == "/gone"
        assert (file["outside/far"][0], file[b"caf\xe9"][0], file["type"].dtype) == (7, 3, "i4")


def test_nothing_is_written_through_an_external_link(cli, linked):
    assert "external link" in cli.fails("copy", f"{linked}:g/layer2", f"{linked}:outside/new")
    assert "external link" in cli.fails("copy", f"{linked}:g/layer2", f"{linked}:outside/far[:1]")
    cli("copy", f"{linked}:g/layer2", f"{linked}:soft/new")
    cli("copy", f"{linked}:g/layer10", f"{linked}:nowhere", "--force")
    with h5py.File(linked) as file:
        assert (file["g/new"][0], file["nowhere"][0], "gone" in file) == (2, 10, False)


def test_a_damaged_object_does_not_hide_the_rest(cli):
    with h5py.File("a.h5", "w", libver="latest") as file:
        for name in "abc":
            file[name] = [1]
        address = h5py.h5o.get_info(file["b"].id).addr
    with open("a.h5", "r+b") as stream:
        stream.seek(address + 12)
        stream.write(b"\xff" * 8)
    listed = cli.json("inspect", "a.h5", code=None)["tensors"]
    assert [(each["name"], "error" in each) for each in listed] == [("a", False), ("b", True), ("c", False)]
    assert "a.h5:b" in cli.fails("copy", "a.h5", "b.h5", "--compression", "gzip")


@pytest.mark.parametrize("options", [{}, {"userblock_size": 512}, {"libver": "latest"}])
def test_datasets_that_are_nearly_alike_each_keep_their_own(cli, options):
    kinds = [("<f4", (2, 3)), (">f4", (2, 3)), ("<i4", (2, 3)), ("<f4", (3, 2))]
    with h5py.File("a.h5", "w", **options) as file:
        for number in range(96):
            dtype, shape = kinds[number % 4]
            made = file.create_dataset(
                f"g{number // 50}/t{number}",
                shape,
                dtype,
                fillvalue=[None, 7, 8][number % 3],
                track_times=True,
            )
            if number % 7:
                made[...] = np.arange(6).reshape(shape) + number
            if number % 5 == 0:
                made.attrs["units"] = np.bytes_("ms"[number % 2])
    cli("copy", "a.h5", "b.h5", "--dtype", "f64")
    listed = cli.json("inspect", "a.h5", "--stats")["tensors"]
    with h5py.File("a.h5") as file, h5py.File("b.h5") as copies:
        assert len(listed) == 96
        for each in listed:
            original, copy = file[each["name"]], copies[each["name"]]
            assert (each["shape"], each["stats"]["max"]) == (list(original.shape), original[...].max())
            assert (copy.fillvalue, dict(copy.attrs)) == (original.fillvalue, dict(original.attrs))
            np.testing.assert_array_equal(copy, original)


def test_the_library_opens_only_the_first_dataset_of_a_kind(cli, monkeypatch):
    with h5py.File("a.h5", "w") as file:
        for number in range(50):
            file[f"t{number}"] = np.full(3, number)
    opened, library_open = [], h5py.h5o.open
    monkeypatch.setattr(h5py.h5o, "open", lambda *where: opened.append(where[1]) or library_open(*where))
    assert len(cli.json("inspect", "a.h5")["tensors"]) == 50
    assert [name for name in opened if name.startswith(b"t")] == [b"t0"]
