"""Virtual datasets read as h5py reads them, and a source that is not all there is an error."""

import math
import os
import pickle
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

from tensorcli.core.regions import to_slices, whole
from tensorcli.formats.hdf5.read import sources
from tensorcli.formats.hdf5.read.virtual import members
from tests.conftest import Cli, snapshot
from tests.forked import Forked, limit
from tests.opening import open_container

ENDLESS = h5s.UNLIMITED


def save(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("t", data=values, **options)


def save_virtual(path, shape, dtype, parts, **options):
    layout = h5py.VirtualLayout(shape, dtype)
    for index, source in parts:
        layout[index] = source
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("t", layout, **options)


def save_mapped(path, shape, mappings, maxshape=None, stored=h5t.STD_I32LE):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_fill_value(np.array(-1))
    for place, name, taken in mappings:
        creation.set_virtual(place, name.encode(), b"t", taken)
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"t", stored, h5s.create_simple(shape, maxshape), creation)


def slab(shape, *hyperslab, maxshape=None):
    space = h5s.create_simple(shape, maxshape)
    space.select_hyperslab(*hyperslab)
    return space


def by_h5py(path="v.h5"):
    with h5py.File(path) as file:
        return file["t"][()]


def by_us(path="v.h5"):
    with closing(open_container(path)) as container:
        source = container.find("t").open()
        return source.load(whole(source.shape))


def random_mask(random, shape):
    """A regular hyperslab, a product of lists, or any elements."""
    kind = random.integers(4)
    if kind == 3:
        mask = random.random(shape) < 0.3
        mask.flat[random.integers(mask.size)] = True
        return mask
    mask, axes = np.zeros(shape, bool), []
    for length in shape:
        start, block = random.integers(length), random.integers(1, 4)
        places = np.arange(start, length)
        regular = places[(places - start) % (block + random.integers(3)) < block]
        axes.append(regular if kind else np.unique(random.integers(length, size=length)))
    mask[np.ix_(*axes)] = True
    return mask


def space_of(mask):
    space = h5s.create_simple(mask.shape)
    if not mask.all():
        space.select_none()
        for index in np.argwhere(mask).tolist():
            space.select_hyperslab(tuple(index), (1,) * mask.ndim, op=h5s.SELECT_OR)
    return space


def matching_mask(random, place):
    """As many elements in a source: in the same pattern, as all of it, or anywhere."""
    count, kind = int(place.sum()), random.integers(4)
    if kind == 0:
        return np.pad(place, 1)
    if kind == 1:
        first = random.choice([n for n in range(1, count + 1) if count % n == 0])
        return np.ones((first, count // first), bool)
    shape = (3 * count,) if kind == 2 else (count, 2, 2)
    return random.permutation(math.prod(shape)).reshape(shape) < count


def save_random(seed):
    """Gives the values that it must have, worked out from the masks alone."""
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(2, 9, random.integers(1, 4)).tolist())
    expected, mappings = np.full(shape, -1, "i4"), []
    for number in range(random.integers(1, 5)):
        place = random_mask(random, shape)
        taken = matching_mask(random, place)
        values = random.integers(0, 120, taken.shape).astype(random.choice(["<i4", ">i4", "u1", "f8"]))
        save(f"s{number}.h5", values, **({"compression": "gzip"} if random.integers(2) else {}))
        mappings.append((space_of(place), f"s{number}.h5", space_of(taken)))
        expected[place] = values[taken]
    save_mapped("v.h5", shape, mappings)
    return random, expected


@pytest.mark.parametrize("seed", range(60))
def test_random_mappings(seed, monkeypatch):
    monkeypatch.setattr(members, "_CHEAP_ELEMENTS", 4)
    random, expected = save_random(seed)
    with closing(open_container("v.h5")) as container:
        source = pickle.loads(pickle.dumps(container.find("t").open()))
        np.testing.assert_array_equal(source.load(whole(source.shape)), expected)
        for _ in range(8):
            starts = random.integers(expected.shape).tolist()
            region = tuple(
                range(start, random.integers(start, length) + 1, random.integers(1, 4))
                for start, length in zip(starts, expected.shape, strict=True)
            )
            np.testing.assert_array_equal(source.load(region), expected[to_slices(region)])
    # Where mappings overlap, the library may leave the rest unfilled.
    np.testing.assert_array_equal(by_h5py()[expected >= 0], expected[expected >= 0])


def shorten(path):
    values = by_h5py(path)
    save(path, values[: len(values) // 2])


def make_unreadable(path):
    # Permissions would not stop root.
    os.remove(path)
    os.symlink(path, path)


DAMAGE = {
    "missing": os.remove,
    "truncated": lambda path: os.truncate(path, os.path.getsize(path) - 1),
    "short": shorten,
    "emptied": lambda path: h5py.File(path, "w").close(),
    "overwritten": lambda path: Path(path).write_text("no HDF5"),
    "unreadable": make_unreadable,
}
COMMANDS = [
    "print v.h5:t --json",
    "reduce v.h5:t",
    "inspect v.h5:t --stats --json",
    "check v.h5",
    "diff v.h5:t right.npy",
    "copy v.h5:t out.h5:new",
    "copy v.h5:t out.h5:t[...]",
    "concat v.h5:t right.npy -o out.h5:new",
    "transform v.h5:t --expr x+1 -o out.h5:new",
    "sort v.h5:t -o out.h5:new",
    "scan v.h5:t -o out.h5:new",
]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_one_damaged_source_gives_the_right_answer_or_an_error(seed):
    cli = Cli("--memory", "64K")
    random, expected = save_random(seed)
    np.save("right.npy", expected)

    def run(command):
        save("out.h5", np.zeros_like(expected))
        before = snapshot()
        outcome = cli(*command.split(), code=None)
        if outcome.code == 2:
            assert snapshot() == before
            return None
        with h5py.File("out.h5") as file:
            return outcome.code, outcome.out, {name: file[name][()].tolist() for name in file}

    right = list(map(run, COMMANDS))
    assert all(each is not None and each[0] == 0 for each in right)
    kind = list(DAMAGE)[seed % len(DAMAGE)]
    DAMAGE[kind](str(random.choice(sorted(Path().glob("s*.h5")))))
    for command, answer in zip(COMMANDS, right, strict=True):
        # A mapping may not need the part that was cut off.
        assert run(command) in ((None, answer) if kind == "short" else (None,)), command


def test_a_short_source_is_named_and_the_rest_can_be_read(cli):
    save("s.h5", np.ones(2, "f4"), maxshape=(None,))
    save_virtual("v.h5", (4,), "f4", [(np.s_[:], h5py.VirtualSource("s.h5", "t", (8,))[:4])])
    assert "s.h5:t is shorter than its mapping" in cli.fails("print", "v.h5:t")
    assert cli.json("print", "v.h5:t[:2]")["values"] == [1, 1]


@pytest.mark.parametrize(("shape", "message"), [((1, 3), "shorter than"), ((2, 2), "needs (2, 3)")])
def test_a_whole_source_of_another_shape(cli, shape, message):
    save_virtual("v.h5", (2, 3), "i8", [(np.s_[:], h5py.VirtualSource("s.h5", "t", (2, 3)))])
    save("s.h5", np.ones(shape, "i8"))
    assert message in cli.fails("reduce", "v.h5")
    save("s.h5", np.arange(9).reshape(3, 3))
    assert by_us().tolist() == [[0, 1, 2], [3, 4, 5]]


def test_more_sources_than_descriptors():
    save("s0.h5", np.ones(4, "f4"), compression="gzip")
    for number in range(1, 100):
        Path(f"s{number}.h5").write_bytes(Path("s0.h5").read_bytes())
    parts = [(n, h5py.VirtualSource(f"s{n}.h5", "t", (4,))) for n in range(100)]
    save_virtual("v.h5", (100, 4), "f4", parts)
    few = limit("NOFILE", 48)
    assert float(Forked("reduce", "v.h5", given=[few]).finish(0).out) == 400


@pytest.mark.parametrize("lengths", [(3, 3), (5, 2), (0, 1), (1, 0)])
@pytest.mark.parametrize("block", [1, 2])
def test_endless_mappings_are_as_long_as_their_sources(cli, lengths, block):
    mappings, most = [], (ENDLESS, 2)
    for number, length in enumerate(lengths):
        save(f"s{number}.h5", np.arange(2 * length).reshape(length, 2) + 50 * number, maxshape=(None, 2))
        place = slab((0, 2), (number * block, 0), (ENDLESS, 1), (2 * block, 1), (block, 2), maxshape=most)
        taken = slab((0, 2), (0, 0), (1, 1), (1, 1), (ENDLESS, 2), maxshape=most)
        mappings.append((place, f"s{number}.h5", taken))
    save_mapped("v.h5", (0, 2), mappings, most)
    if lags := -1 in by_h5py():
        assert "ends before the others do" in cli.fails("reduce", "v.h5")
    cli("copy", "v.h5", "real.h5", "--compression", "gzip", *["--no-lock"] * lags)
    assert by_h5py("real.h5").tolist() == by_h5py().tolist()
    os.remove("s1.h5")
    assert "s1.h5 is missing" in cli.fails("reduce", "v.h5")


def test_numbered_sources_beyond_the_stored_shape(cli):
    place = slab((0,), (0,), (ENDLESS,), (3,), (2,), maxshape=(ENDLESS,))
    save_mapped("v.h5", (0,), [(place, "s%b.h5", h5s.create_simple((2,)))], (ENDLESS,))
    for number in range(3):
        save(f"s{number}.h5", [number, number])
    assert by_us().tolist() == by_h5py().tolist() == [0, 0, -1, 1, 1, -1, 2, 2]
    os.remove("s1.h5")
    assert "s1.h5 is missing" in cli.fails("print", "v.h5")


RECORD = np.dtype([("a", "i2"), ("b", "f4")])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([300, -300, 5]), "i1"),
        (np.array([1.5, -2.5, 1e30]), ">i4"),
        (np.array([1j, 2, 3], "c16"), "c8"),
        (np.array([b"a", b"bcd", b""]), "S2"),
        (np.array([True, False, True]), bool),
        (np.array([(1, 2), (3, 4), (5, 6)], RECORD), np.dtype([("b", "f8"), ("a", "i8")])),
    ],
)
def test_sources_are_converted_as_the_library_does(values, dtype):
    save("s.h5", values)
    save_virtual("v.h5", (4,), dtype, [(np.s_[1:], h5py.VirtualSource("s.h5", "t", (3,)))])
    assert by_us().tolist() == by_h5py().tolist()


def test_strings_and_a_type_that_does_not_convert(cli):
    save("s.h5", np.array(["a", "bc"], h5py.string_dtype()))
    for path, dtype in (("v.h5", h5py.string_dtype()), ("numbers.h5", "f4")):
        save_virtual(path, (3,), dtype, [(np.s_[1:], h5py.VirtualSource("s.h5", "t", (2,)))])
    assert by_us().tolist() == ["", "a", "bc"]
    assert "does not convert to float32" in cli.fails("print", "numbers.h5")


def test_an_array_datatype(cli):
    with h5py.File("s.h5", "w") as file:
        file.create_dataset("t", (2,), "(3,)i4")[...] = np.arange(6).reshape(2, 3)
    save_virtual("v.h5", (3,), np.dtype("(3,)i8"), [(np.s_[1:], h5py.VirtualSource("s.h5", "t", (2,)))])
    assert cli.json("print", "v.h5:t[:, 1:]")["values"] == [[0, 0], [1, 2], [4, 5]]


def test_scalars_nesting_links_and_circles(cli):
    with h5py.File("inner.h5", "w") as file:
        file["one"], file["soft"] = 7, h5py.SoftLink("one")
    save_virtual("inner.h5", (2,), "i8", [(1, h5py.VirtualSource(".", "soft", ()))], fillvalue=3)
    save_virtual("v.h5", (2, 2), "i8", [(np.s_[:, 0], h5py.VirtualSource("inner.h5", "t", (2,)))])
    assert by_us().tolist() == [[3, 0], [7, 0]]
    save_virtual("round.h5", (2,), "i8", [(np.s_[:], h5py.VirtualSource(".", "t", (2,)))])
    assert "circle" in cli.fails("print", "round.h5")


def test_no_mappings_and_no_axes(cli):
    save_virtual("v.h5", (2,), "f4", [], fillvalue=5)
    assert by_us().tolist() == [5, 5]
    save("s.h5", 9)
    save_mapped("scalar.h5", (), [(h5s.create(h5s.SCALAR), "s.h5", h5s.create(h5s.SCALAR))])
    assert cli("print", "scalar.h5", "--format", "plain").out.strip() == "9"


def test_each_chunk_of_a_source_is_decoded_once(monkeypatch):
    values = np.random.default_rng(0).integers(0, 9, (1000, 800)).astype("f4")
    save("s.h5", values, chunks=(1000, 10), compression="gzip")
    save_virtual("v.h5", (1, 1000, 800), "f4", [(0, h5py.VirtualSource("s.h5", "t", values.shape))])
    decoded, decode = [], sources.ChunkedSource._decode
    monkeypatch.setattr(sources.ChunkedSource, "_decode", lambda *a: decoded.append(a[1]) or decode(*a))
    assert float(Cli("--memory", "8M")("reduce", "v.h5").out) == values.sum()
    assert len(decoded) == len(set(decoded)) >= 70


def test_sources_stacked_on_the_last_axis_are_read_one_by_one(cli, monkeypatch):
    save("s.h5", np.ones((400, 400), "u1"))
    parts = [(np.s_[:, :, n], h5py.VirtualSource("s.h5", "t", (400, 400))) for n in range(100)]
    save_virtual("v.h5", (400, 400, 100), "u1", parts)
    reads, load = [], sources.FileArray.load
    monkeypatch.setattr(sources.FileArray, "load", lambda *a: reads.append(1) or load(*a))
    assert int(cli("reduce", "v.h5").out) == 16_000_000
    assert len(reads) == 100


def test_a_source_may_be_the_destination(cli):
    save("s.h5", [1, 2])
    save_virtual("v.h5", (2,), "i8", [(np.s_[:], h5py.VirtualSource("s.h5", "t", (2,)))])
    cli("transform", "v.h5:t", "--expr", "x+1", "-o", "s.h5:t", "--force", "--in-place")
    assert by_h5py("s.h5").tolist() == [2, 3]
