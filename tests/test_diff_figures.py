"""The size of the error, the rules on a whole tensor, the table, and lining up."""

import math
import shlex
from fractions import Fraction
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.matrix import seeded
from tests.test_diff import compare
from tests.test_faults_damage import flip

FIGURES = ("rel_l2", "rmse", "mean_error", "cosine", "sqnr_db")


def plain_figures(actual, expected):
    finite = np.isfinite(actual) & np.isfinite(expected)
    a, e = (side[finite].astype(np.result_type(side, "f8")) for side in (actual, expected))
    norm = np.linalg.norm
    rel_l2, cosine = norm(a - e) / norm(e), np.vdot(a, e).real / norm(a) / norm(e)
    return [rel_l2, norm(a - e) / math.sqrt(a.size), (a - e).mean(), cosine, -20 * math.log10(rel_l2)]


@pytest.mark.parametrize(
    "types", ["f2 f2", "f4 f4", "f2 f8", "f8 f4", "i1 i1", "u1 f4", "i8 i8", "c8 c16", "g g"]
)
@pytest.mark.parametrize("words", [[], ["--atol", 1000], ["--max-rel-l2", 9]])
def test_figures_agree_with_numpy(cli, types, words):
    random = seeded(types)
    values = random.uniform(10, 90, (3, 3000)) * (1 + 1j if "c" in types else 1)
    actual, expected = (
        (values + random.normal(size=values.shape)).astype(types.split()[0]),
        values.astype(types.split()[1]),
    )
    if actual.dtype.kind == expected.dtype.kind == "f" and words:
        actual[2, 5] = expected[2, 5] = np.nan
    found = compare(cli, actual, expected, "--any-dtype", "--memory", "3M", *words)
    found["mean_error"] = complex(*np.atleast_1d(found["mean_error"]))
    assert [found[key] for key in FIGURES] == pytest.approx(plain_figures(actual, expected), 1e-11)
    assert found["status"] == ("close" if words else "different")


@pytest.mark.parametrize("power", [-1060, -700, -530, 520, 1021])
def test_figures_neither_overflow_nor_vanish(small_blocks, power):
    actual, expected = seeded().integers(-7, 8, (2, 40)).astype(float)
    # Equal values far below zero would be an attention mask.
    actual[actual == expected] += 0.5
    found = compare(small_blocks, np.ldexp(actual, power), np.ldexp(expected, power), "--max-rel-l2", 9)
    wanted = plain_figures(actual, expected)
    wanted[1:3] = np.ldexp(wanted[1:3], power)
    assert [found[key] for key in FIGURES] == pytest.approx(wanted, rel=1e-12, abs=1e-323)


def test_a_tiny_error_beside_large_values_still_counts(cli):
    found = compare(cli, [1e100, 1e-180], [1e100, 0.0], "--max-rel-l2", 1e-290)
    assert (found["status"], found["rel_l2"]) == ("different", pytest.approx(1e-280, rel=1e-12, abs=0))


def test_figures_do_not_depend_on_threads_or_on_earlier_tensors(cli):
    values = seeded().normal(size=(2, 50_000))
    np.savez("a.npz", first=values[0], same=values[0], zeros=np.zeros(3), nan=[np.nan])
    np.savez("e.npz", first=values[1], same=values[0], zeros=np.zeros(3), nan=[np.nan])
    one, many = (cli.json("diff", "a.npz", "e.npz", "--memory", "4M", "--threads", n, code=1) for n in (1, 3))
    assert one == many
    for found in one["tensors"][1:]:
        assert cli.json("diff", found["actual"], found["expected"])["tensors"] == [found]
    assert [one["tensors"][1][key] for key in FIGURES] == [0, 0, 0, 1, "inf"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_steps_of_a_narrower_type(cli, dtype):
    random, info = seeded(str(dtype)), ml_dtypes.finfo(dtype)

    def rung(value):
        size = abs(Fraction(value))
        binade = max(math.frexp(value)[1] - 1, info.minexp) if value else info.minexp
        place = (binade - info.minexp) * 2**info.nmant + size / Fraction(2) ** (binade - info.nmant)
        return place if value >= 0 else -place

    expected = random.normal(size=12) * random.choice([1, float(info.smallest_normal)], 12)
    actual = (expected * random.choice([1, 1.2, -1, 0], 12)).astype(dtype)
    save_file({str(at): actual[at : at + 1] for at in range(12)}, "a.safetensors")
    np.savez("e.npz", **{str(at): expected[at : at + 1] for at in range(12)})
    found = cli.json("diff", "a.safetensors", "e.npz", "--any-dtype", code=1)["tensors"]
    steps = [math.ceil(abs(rung(float(a)) - rung(e))) for a, e in zip(actual, expected.tolist(), strict=True)]
    assert [each["max_ulp"] for each in found] == steps


@pytest.mark.parametrize(
    ("actual", "expected", "words", "status"),
    [
        ([3.0, 4.5], [3.0, 4.0], "--max-rel-l2 0.1", "close"),
        ([3.0, 4.5], [3.0, 4.0], "--max-rel-l2 0.09", "different"),
        ([3.0, 4.5], [3.0, 4.0], "--max-rel-l2 0.1 --atol 0", "different"),
        ([3.0, 4.5], [3.0, 4.0], "--max-rel-l2 0.09 --atol 1", "different"),
        ([6.0, 8.0], [3.0, 4.0], "--min-cosine 1", "close"),
        ([6.0, 8.0], [3.0, 4.0], "--min-cosine 0.9 --max-rel-l2 0.5", "different"),
        ([4.0, 3.0], [3.0, 4.0], "--min-cosine 0.97", "different"),
        ([1.0, np.nan], [1.0, 1.0], "--max-rel-l2 9", "different"),
        ([1.0, np.inf], [1.0, np.inf], "--max-rel-l2 0", "equal"),
        ([1.0, np.nan], [1.0, np.nan], "--min-cosine 0 --no-equal-nan", "different"),
        ([0.0, 0.0], [0.0, 0.0], "--min-cosine 0.9 --max-rel-l2 0.1", "equal"),
        ([1e-9, 0.0], [0.0, 0.0], "--max-rel-l2 1e99", "different"),
        ([0.0, 0.0], [1.0, 0.0], "--min-cosine -1", "different"),
        ([2**62 + 1], [2**62], "--max-rel-l2 0", "different"),
        ([2**62], [-(2**62)], "--max-rel-l2 3", "close"),
        (["a"], ["b"], "--max-rel-l2 9", "different"),
    ],
)
def test_rules_on_the_whole(cli, actual, expected, words, status):
    assert compare(cli, actual, expected, *words.split())["status"] == status


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_the_worst_index_under_a_rule_on_the_whole(small_blocks, dtype):
    expected = np.full((9, 9), 100, dtype)
    actual = expected + 1
    actual[6, 2] = 90
    found = compare(small_blocks, actual, expected, "--max-rel-l2", 0.5)
    assert [found[key] for key in ("worst_index", "max_abs", "mismatches", "max_ulp")] == [
        [6, 2],
        10,
        None,
        None,
    ]


def test_the_largest_error_of_a_pass_covers_every_tensor(cli):
    np.savez("a.npz", p=np.ones(4), q=np.full(4, 2.0), r=[5])
    np.savez("e.npz", p=np.ones(4), q=np.ones(4), r=[5])
    assert cli("diff", "a.npz", "e.npz", "--atol", 10).out.endswith("largest  1 absolute\n")


@pytest.mark.parametrize(
    ("errors", "leap"),
    [
        ([0, 2e-3, 3e-3, 5e-3, 0.06, 0.1], 4),
        ([0, 0, 0, 0.02, 0.03, 0.2], 3),
        ([1e-7, 6e-7, 1e-6, 0.3, 0.4], 3),
        ([2e-3, 3e-3, np.nan, np.nan], 2),
        ([0, 1e-3, 1e-3], None),
        ([0, 0, 6e-3, 0.01], None),
        ([0, 0, 0, 8e-7, 3e-6], None),
        ([0, 0, 0, 1e-3, 1e-3], 3),
        ([2e-3, 3e-3, 6e-3, 0.01, 0.02], None),
        ([0, 0], None),
    ],
)
def test_the_table_marks_where_the_error_first_leaps(cli, monkeypatch, errors, leap):
    monkeypatch.setenv("COLUMNS", "80")
    random, names = seeded(), list("zyxwvu")[: len(errors)]
    expected = {name: random.normal(size=500).astype("f4") for name in names}
    noise = (error * random.normal(size=500).astype("f4") for error in errors)
    # Only EXPECTED records the order.
    save_file({name: expected[name] + next(noise) for name in names}, "a.safetensors")
    np.savez("e.npz", **expected)
    lines = cli("diff", "a.safetensors", "e.npz", "--table", code=None).out.splitlines()
    start = next(at for at, line in enumerate(lines) if line.split()[:2] == ["name", "rel_l2"]) + 1
    rows = lines[start : start + len(names)]
    assert [row.split()[1] for row in rows] == names
    assert [at for at, row in enumerate(rows) if "leap" in row] == [leap] * (leap is not None)
    found = cli.json("diff", "a.safetensors", "e.npz", "--table", code=None)
    assert (found["leap"], found["order"]) == (leap and names[leap], "recorded")
    assert "by name" in cli("diff", "a.safetensors", "a.safetensors", "--table").out


def suggested(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("  tensorcli print")]


@pytest.mark.parametrize(
    ("line_up", "words"),
    [
        (lambda a: a.transpose(2, 0, 1, 3), "--transpose 2,0,1,-1"),
        (lambda a: a.reshape(-1, 7), "--reshape -1,7"),
        (lambda a: a.transpose(3, 2, 1, 0).reshape(14, 15), "--reshape 14,15 --transpose 3,2,1,0"),
        (lambda a: a.squeeze()[None], "--squeeze"),
    ],
)
def test_lining_up(small_blocks, line_up, words):
    values = seeded().normal(size=(5, 1, 6, 7))
    other = line_up(values).copy()
    assert compare(small_blocks, values, other)["status"] == "shape"
    assert compare(small_blocks, values, other, *words.split())["status"] == "equal"
    for_expected = [word if word.startswith("--") else f"2={word}" for word in words.split()]
    assert compare(small_blocks, other, values, *for_expected)["status"] == "equal"
    values[3, 0, 1, 6] = 99
    assert (
        compare(small_blocks, values, other, *words.split())["worst_index"]
        == np.argwhere(line_up(values) == 99)[0].tolist()
    )
    report = small_blocks("diff", "a.npy", "e.npy", *words.split(), code=1).out
    assert 99 in np.array(small_blocks.json(*suggested(report)[0][:-1])["values"])


def test_lining_up_what_does_not_fit(cli):
    weight = np.arange(6).reshape(2, 3)
    np.savez("a.npz", weight=weight.T, bias=[1])
    np.savez("e.npz", weight=weight, bias=[1])
    assert "2 equal" in cli("diff", "a.npz", "e.npz", "--transpose", "1,0").out
    assert "fits none" in cli.fails("diff", "a.npz", "e.npz", "--transpose", "2,1,0")
    for words in ("--transpose 0", "--transpose 0,0", "--reshape 4", "--reshape 3=6", "--min-cosine 2"):
        cli.fails("diff", "a.npz:weight", "e.npz:weight", *words.split())


def test_the_grid_and_the_command_show_the_failing_value(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    expected = np.full((9, 9, 8), -100, "i1")
    actual = expected.copy()
    actual[4, 4, 3] = 55
    compare(cli, actual, expected)
    report = cli("diff", "a.npy", "e.npy", "--channels", 8, code=1).out
    lines = report.splitlines()
    (at,) = (at for at, line in enumerate(lines) if ">55<" in line)
    assert "4 actual" in lines[at] and lines[at + 1].index("-100", 40) > 0 and "expected" in lines[at + 1]
    assert " 55 " in cli(*suggested(report)[0]).out


@pytest.mark.parametrize(
    ("text", "array", "status"),
    [
        ("0.1, 0.7", np.float32([0.1, 0.7]), "equal"),
        ("0.1, 0.7", np.float16([0.1, 0.8]), "different"),
        ("1, 255", np.uint8([1, 255]), "equal"),
        ("1, 256", np.uint8([1, 0]), "different"),
        ("1, 2.5", np.int32([1, 2]), "different"),
        ("1, 1e9", np.float16([1, np.inf]), "different"),
    ],
)
def test_text_is_read_in_the_type_of_the_other_side(cli, text, array, status):
    Path("t.csv").write_text(text)
    np.save("x.npy", array)
    for sides in (["t.csv", "x.npy"], ["x.npy", "t.csv"]):
        assert cli.json("diff", *sides, code=int(status != "equal"))["tensors"][0]["status"] == status


def test_only_the_common_names(cli):
    np.savez("a.npz", both=[1], mine=[1])
    np.savez("e.npz", both=[1], yours=[1])
    assert "2 of 3 names" in cli("diff", "a.npz", "e.npz", "--common").err
    cli.fails("diff", "a.npz", "e.npz", "--common", "--exclude", "both")


@pytest.mark.parametrize("words", [["--max-rel-l2", 0.01], ["--table", "--atol", 0.003]])
def test_a_model_has_the_verdicts_that_its_tensors_have_alone(cli, words):
    random = seeded()
    expected = {f"t{number}": random.normal(size=(130, 130)).astype("f4") for number in range(40)}
    actual = {name: x + random.normal(0, 0.001, x.shape).astype("f4") for name, x in expected.items()}
    actual |= {"t3": expected["t3"], "t5": actual["t5"][1:], "t7": actual["t7"].astype("f8")}
    actual["t9"][4, 4] = np.nan
    for path, tensors in (("a.h5", actual), ("e.h5", expected)):
        with h5py.File(path, "w") as file:
            for name, x in tensors.items():
                file.create_dataset(name, data=x, chunks=x.shape, fletcher32=True)
            damaged = file["t11"].id.get_chunk_info(0).byte_offset
    flip("e.h5", damaged)
    words = [*words, "--no-hints", "--json"]
    together = cli("diff", "a.h5", "e.h5", *words, code=2).json["tensors"]
    alone = [cli("diff", f"a.h5:{name}", f"e.h5:{name}", *words, code=None).json for name in expected]
    assert together == [report["tensors"][0] for report in alone]
    statuses = [together[number]["status"] for number in (3, 5, 7, 9, 11)]
    assert statuses == ["equal", "shape", "dtype", "different", "unreadable"]
