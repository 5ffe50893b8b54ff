import math
import shlex
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

from tests.matrix import NARROW, STORAGES, cases, save_h5, seeded, set_attrs, store

INF, NAN = np.inf, np.nan


def compare(cli, actual, expected, *words):
    np.save("a.npy", actual)
    np.save("e.npy", expected)
    outcome = cli("diff", "a.npy", "e.npy", *words, "--json", code=None)
    assert outcome.code == cli("diff", "a.npy", "e.npy", *words, code=None).code == (not outcome.json["ok"])
    return outcome.json["tensors"][0]


@pytest.mark.parametrize(
    ("actual", "expected", "words", "status"),
    [
        (np.ones((3, 1)), np.ones((3, 3)), [], "shape"),
        (np.ones(()), np.ones(1), [], "shape"),
        (np.ones((0, 2)), np.ones((0, 3)), [], "shape"),
        (np.ones((0, 2)), np.ones((0, 2)), [], "equal"),
        (np.ones(2, "f4"), np.ones(2, "f8"), [], "dtype"),
        (np.ones(2, ">f4"), np.ones(2, "<f4"), [], "equal"),
        (np.ones(2, "f4"), np.ones(2, "i1"), ["--any-dtype"], "equal"),
        *(
            (pair[:1], pair[1:], words, "different")
            for pair in ([1e308, INF], [INF, 1e308], [INF, -INF], [NAN, 1.0], [1.0, NAN], [NAN, INF])
            for words in (["--rtol", "10"], ["--atol", "1e308"], ["--ulp", str(2**64)])
        ),
        ([INF, NAN, -0.0], [INF, -NAN, 0.0], [], "equal"),
        ([NAN], [NAN], ["--no-equal-nan"], "different"),
        (np.float32([2e-30]), np.float32([1e-30]), ["--rtol", "1e-5"], "different"),
        (np.float32([0]), np.float32([1e-45]), ["--rtol", "0.9"], "different"),
        ([0.0], [5e-324], ["--rtol", "0.9"], "different"),
        ([1e-300], [0.0], ["--rtol", "1e9"], "different"),
        ([1.7e308], [-1.7e308], ["--rtol", "1.5"], "different"),
        ([2**53 + 1], [2**53], [], "different"),
        ([2**53 + 1], [2.0**53], ["--any-dtype"], "different"),
        ([2**62 + 1], [0], ["--atol", str(2**62)], "different"),
        (np.uint8([0]), np.uint8([255]), ["--atol", "1"], "different"),
        ([-(2**63)], [2**63 - 1], ["--atol", "2", "--ulp", "2"], "different"),
        ([-1], np.uint64([2**64 - 1]), ["--any-dtype", "--atol", "5"], "different"),
        ([2**63 - 1], np.uint64([2**63]), ["--any-dtype"], "different"),
        (np.float16([65504]), [1e5], ["--any-dtype", "--ulp", "5"], "different"),
        (np.float16([1]), [1.0011], ["--any-dtype", "--ulp", "1"], "different"),
        (np.float16([1]), [1.0009], ["--any-dtype", "--ulp", "1"], "close"),
        (np.float32([-1e-45]), np.float32([1e-45]), ["--ulp", "2"], "close"),
        ([complex(NAN, 1)], [complex(NAN, 2)], [], "different"),
        ([3 + 4j], [0j], ["--atol", "5"], "close"),
        (["a", "b"], ["a", "c"], ["--atol", "9"], "different"),
        (["1"], [1], ["--any-dtype"], "different"),
        (np.array([(1, NAN)], "i4,f4"), np.array([(1, NAN)], "i4,f4"), [], "equal"),
        (np.array([(1, 2)], "i4,f4"), np.array([(1, 3)], "i4,f4"), [], "different"),
    ],
)
def test_never_passes_by_accident(cli, actual, expected, words, status):
    assert compare(cli, actual, expected, *words)["status"] == status


def plainly_passes(a, e, rtol, atol, ulp):
    if not (math.isfinite(a) and math.isfinite(e)):
        return bool(a == e or (a != a and e != e))
    if abs(Fraction(a.item()) - Fraction(e.item())) <= Fraction(atol) + Fraction(rtol) * abs(
        Fraction(e.item())
    ):
        return True
    if a.dtype.kind != "f":
        return abs(int(a) - int(e)) <= ulp
    for _ in range(ulp):
        a = np.nextafter(a, e)
    return bool(a == e)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "uint64"])
def test_agrees_with_a_plainly_right_version(small_blocks, dtype):
    random, size, verdicts = seeded(dtype), np.dtype(dtype).itemsize, set()
    for _ in range(40):
        bits = random.integers(0, 2 ** (8 * size), (5, 9), f"u{size}") >> random.choice(
            [0, 0, 8 * size - 4]
        ).astype(f"u{size}")
        nudges = (
            random.integers(-3, 4, bits.shape) * (random.random(bits.shape) < random.choice([0, 0.05, 1]))
        ).astype(bits.dtype)
        actual, expected = (bits + nudges).view(dtype), bits.view(dtype)
        rtol, atol, ulp = (
            random.choice([0, 2.0**-9, 2.0**-22, 2.0**-51]),
            random.choice([0, 0, 2.0**-20, 2]),
            int(random.choice([0, 0, 2, 3])),
        )
        with np.errstate(all="ignore"):
            failing = [
                at
                for at in np.ndindex(bits.shape)
                if not plainly_passes(actual[at], expected[at], rtol, atol, ulp)
            ]
        found = compare(small_blocks, actual, expected, "--rtol", rtol, "--atol", atol, "--ulp", ulp)
        assert found["mismatches"] == len(failing)
        assert tuple(found["worst_index"]) in failing if failing else found["worst_index"] is None
        verdicts.add(found["status"])
    assert verdicts == {"equal", "close", "different"}


@pytest.mark.parametrize("storage", STORAGES)
def test_finds_one_change_between_any_storages(small_blocks, storage):
    for address, array, random in cases("diff", storage, specials=True):
        other, copy = store(array.copy(), random.choice(STORAGES[:6]), "y")
        outcome = small_blocks("diff", address, other, code=0 if array.size else None)
        assert outcome.code == 0 or "nothing to compare" in outcome.err
        if array.size:
            at = tuple(int(random.integers(n)) for n in array.shape)
            copy[at] = not copy[at] if array.dtype == bool else 77
            (found,) = small_blocks.json("diff", address, store(copy, "fortran", "y")[0], code=1)["tensors"]
            assert (found["mismatches"], found["worst_index"]) == (1, list(at))


def test_figures(small_blocks):
    actual, expected = np.ones((2, 6, 9), np.float32)
    actual[1, 2], actual[4, 7] = 1.5, 1 + 2**-20
    found = compare(small_blocks, actual, expected)
    assert [found[key] for key in ("mismatches", "max_abs", "max_rel", "max_ulp", "worst_index")] == [
        2,
        0.5,
        0.5,
        2**22,
        [1, 2],
    ]
    actual[5, 0] = NAN
    assert compare(small_blocks, actual, expected)["worst_index"] == [5, 0]
    assert compare(small_blocks, [-(2**63)], [2**63 - 1])["max_abs"] == 2**64 - 1
    assert compare(small_blocks, [NAN], [NAN])["max_abs"] is None


def test_the_report_has_a_command_that_shows_the_spot(cli):
    actual = np.arange(4000.0).reshape(4, 20, 50)
    np.save("e.npy", actual)
    actual[2, 11, 33] = -7.25
    np.save("my a.npy", actual)
    report = cli("diff", "my a.npy[1:, ::-1]", "e.npy[1:, ::-1]", "--padding", 1, code=1).out
    command = shlex.split(
        next(
            line[line.index("tensorcli print") :] for line in report.splitlines() if "tensorcli print" in line
        )
    )
    assert cli.json(*command[1:])["values"][2][2] == -7.25


def test_narrow_floats_within_one_step(cli):
    np.save("e.npy", seeded().normal(size=99).astype(np.float32))
    for dtype in NARROW:
        cli("copy", "e.npy", "a.h5", "--force", "--dtype", np.dtype(dtype).name)
        cli("diff", "a.h5", "e.npy", "--any-dtype", "--ulp", 1)
        cli("diff", "a.h5", "e.npy", "--any-dtype", code=1)


def statuses(cli, *words, code):
    return {each["name"]: each["status"] for each in cli.json("diff", *words, code=code)["tensors"]}


def test_groups_compare_name_by_name(cli):
    save_h5("a.h5", run__same=[1], run__more=[1], run__odd=[1])
    np.savez("e.npz", same=[1], less=[1], odd=[2])
    assert statuses(cli, "a.h5:run", "e.npz", code=1) == {
        "same": "equal",
        "more": "extra",
        "odd": "different",
        "less": "missing",
    }
    cli("diff", "a.h5:run", "e.npz", "--exclude", "o??", "--exclude", "more", "--exclude", "less")


def test_links(cli):
    for path, target in (("a.h5", "/x"), ("e.h5", "/y")):
        save_h5(path, x=[1], y=[1])
        with h5py.File(path, "a") as file:
            file["soft"], file["hard"] = h5py.SoftLink(target), file["x"]
    assert statuses(cli, "a.h5", "e.h5", code=1) == {
        "x": "equal",
        "y": "equal",
        "soft": "different",
        "hard": "equal",
    }


def test_attributes_only_when_asked(cli):
    for path, author in (("a.h5", "me"), ("e.h5", "you")):
        save_h5(path, t=[1])
        set_attrs(path, "t", author=author, same=[1.0, NAN])
    cli("diff", "a.h5", "e.h5")
    assert "author" in cli("diff", "a.h5", "e.h5", "--attrs", code=1).out
    set_attrs("a.h5", "t", author="you")
    cli("diff", "a.h5", "e.h5", "--attrs")
    set_attrs("a.h5", "/", extra=1)
    cli("diff", "a.h5", "e.h5", "--attrs", code=1)


def test_nothing_to_compare_and_unreadable_data_are_exit_2(cli):
    save_h5("empty.h5")
    assert "nothing to compare" in cli.fails("diff", "empty.h5", "empty.h5")
    np.savez("a.npz", odd=[1], pickled=np.array([{}]))
    np.savez("e.npz", odd=[2], pickled=np.array([{}]))
    assert statuses(cli, "a.npz", "e.npz", code=2) == {"odd": "different", "pickled": "unreadable"}


def test_junit_always_tells_of_this_run(cli):
    np.savez("a.npz", good=[1], bad=[1])
    np.savez("e.npz", good=[1], bad=[2])
    for other, code, counts in (("e.npz", 1, (2, 1, 0)), ("a.npz", 0, (2, 0, 0)), ("gone.npz", 2, (1, 0, 1))):
        cli("diff", "a.npz", other, "--junit", "report.xml", code=code)
        report = ElementTree.parse("report.xml")
        assert tuple(len(report.findall(f".//{tag}")) for tag in ("testcase", "failure", "error")) == counts


def test_selecting_nothing_is_nothing_to_compare(cli):
    np.save("a.npy", [[1.0, 2.0]])
    np.save("b.npy", [[3.0, 4.0]])
    for words in (["a.npy[5:]", "b.npy[5:]"], ["a.npy", "b.npy", "--valid", "0:0"]):
        assert "nothing to compare" in cli.fails("diff", *words)
    assert "itself" in cli.fails("diff", "-", "-", stdin=Path("a.npy").read_bytes())


@pytest.mark.parametrize(
    ("actual", "expected", "options", "code"),
    [
        ([2**53 + 1], [2**53], "--fixed-point 32", 1),
        ([2**53 + 1], [2**53], "--fixed-point 32 --ulp 1", 0),
        (np.array([1], "m8[ns]"), np.array([1], "m8[ps]"), "--any-dtype", 1),
        (np.array([1], "m8[ns]"), np.array([1000], "m8[ps]"), "--any-dtype", 0),
        (np.array([1], "m8[ns]"), np.array([1], "M8[ns]"), "--any-dtype", 1),
        ([1e308 + 1.5e308j], [1.5e308 + 1.5e308j], "--rtol 1e-9", 1),
        ([1.5e308 + 1.5e308j, 1], [1.5e308 + 1.5e308j, 1.5], "--atol 1", 0),
        ([1e308], [-1e308], "--rtol 3", 0),
        ([1e308], [-1e308], "--rtol 1.5", 1),
    ],
)
def test_at_the_ends_of_the_types(cli, actual, expected, options, code):
    np.save("a.npy", actual)
    np.save("b.npy", expected)
    cli("diff", "a.npy", "b.npy", *options.split(), code=code)


def test_enums_with_other_names(cli):
    for name, members in (("a.h5", {"R": 0, "G": 1}), ("b.h5", {"R": 1, "G": 0})):
        with h5py.File(name, "w") as file:
            file["t"] = np.array([0, 1], h5py.enum_dtype(members, "i1"))
    assert cli.json("diff", "a.h5", "b.h5", code=1)["tensors"][0]["status"] == "dtype"
