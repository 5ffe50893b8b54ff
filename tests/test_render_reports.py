"""The text, JSON and JUnit of `inspect`, `diff`, `check` and `engines`."""

import re
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

from tensorcli.ops.reports.verdicts import SelfTest
from tensorcli.render.engines import show_self_test
from tensorcli.render.terminal import Terminal

ODD_NAME = "[red]w[b,c] :100: <&\x1b[31m\x07\n"
ODD_NAME_SHOWN = "[red]w[b,c] :100: <&\\x1b[31m\\x07\\n"


def save(path, tensors):
    with h5py.File(path, "w", track_order=True) as file:
        for name, values in tensors.items():
            file[name] = values


def test_the_tree(cli):
    save("x.h5", {"g/a": np.zeros((2, 3), "f4"), "g/b": h5py.SoftLink("/g/a"), "n": np.int8(1)})
    assert cli("inspect", "x.h5").out.splitlines() == [
        "name     shape   dtype    count  size",
        "x.h5",
        "├─ g/                         6  24 B",
        "│  ├─ a  (2, 3)  float32      6  24 B",
        "│  └─ b → /g/a (soft link)",
        "└─ n     ()      int8         1   1 B",
        "",
        "2 tensors, 7 values, 25 B",
        "  float32  1 tensor   6 values  24 B",
        "  int8     1 tensor   1 value    1 B",
    ]


@pytest.mark.parametrize("width", [60, 80, 160])
def test_statistics_fit_without_cutting_anything(cli, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    names = [f"encoder.layer.{layer}.attention.output.LayerNorm.weight" for layer in range(3)]
    save("x.h5", {name: [[-1.234e-5, 5.678e9, np.nan if at else 1]] for at, name in enumerate(names)})
    text = cli("inspect", "x.h5", "--stats", "--histogram").out
    assert max(map(len, text.splitlines())) <= width
    assert all(name.removeprefix("encoder.layer.")[:-7] in text for name in names)
    assert len(re.findall(r"-1\.234e-05  5\.678e\+09", text)) == 3
    assert text.count("1 NaN; first at [0, 2]") == 2 and "2 with NaN or Inf" in text


def test_attributes_of_every_kind_are_strict_json(cli):
    with h5py.File("x.h5", "w") as file:
        file["x"] = [1]
        file["x"].attrs.update(
            big=np.uint64(2**64 - 1),
            odd=np.float32([np.nan, -np.inf]),
            pair=np.complex64(1 + 2j),
            record=np.array((1, b"a"), "i2,S1"),
            long=np.arange(1000),
        )
    assert cli.json("inspect", "x.h5")["tensors"][0]["attrs"] == {
        "big": 2**64 - 1,
        "odd": ["nan", "-inf"],
        "pair": [1.0, 2.0],
        "record": [1, "a"],
        "long": list(range(1000)),
    }
    text = cli("inspect", "x.h5", "--attrs").out
    assert '@record = (1, "a")' in text and "23, …] (shape (1000,)" in text


@pytest.mark.parametrize("color", ["never", "always"])
def test_names_stay_text(cli, color):
    save("a.h5", {ODD_NAME: [np.nan], "b": [1.0]})
    save("e.h5", {ODD_NAME: [1.0], "b": [1.0]})
    runs = [
        cli("inspect", "a.h5", "--color", color),
        cli("print", f"a.h5:{ODD_NAME}", "--color", color),
        cli("diff", "a.h5", "e.h5", "--junit", "diff.xml", "--color", color, code=1),
        cli("check", "a.h5", "--junit", "check.xml", "--color", color, code=1),
    ]
    for run in runs:
        assert ODD_NAME_SHOWN in run.out and "\x07" not in run.out
        assert ("\x1b" in run.out) == (color == "always")
    assert ODD_NAME_SHOWN in cli("print", f"no{ODD_NAME}", "--color", color, code=2).err
    assert cli.json("inspect", "a.h5")["tensors"][0]["name"] == ODD_NAME
    for report in ("diff.xml", "check.xml"):
        suite = ElementTree.parse(report).find("testsuite")
        assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
        assert ODD_NAME_SHOWN in suite.find("testcase[failure]").get("name")


def test_a_diff_shows_enough_digits_to_differ(cli):
    expected = np.full((4, 5), 1 / 3)
    actual = expected.copy()
    actual[1, 2] = actual[2, 3] = np.nextafter(1 / 3, 1)
    np.save("a.npy", actual)
    np.save("e.npy", expected)
    text = cli("diff", "a.npy", "e.npy", code=1).out
    assert "2 of 20 values differ" in text and "[1:3, 2:4]" in text and "tensorcli print" in text
    shown = re.search(r"\[1, 2\] +(\S+) +(\S+)", text).groups()
    assert list(map(float, shown)) == [actual[1, 2], expected[1, 2]]


def test_many_failures_do_not_flood_the_log(cli):
    save("x.h5", {"fine": [1.0], **{f"layer{at}": [0.0, np.inf] for at in range(200)}})
    lines = cli("check", "x.h5", code=1).out.splitlines()
    assert "x.h5:layer0" in lines[0] and "[1]" in lines[0]
    assert len(lines) < 80 and "160 more" in lines[-3] and "200 of 201 tensors" in lines[-1]


def test_the_self_test_grid_shows_a_fault(capsys):
    outcomes = {("sum", "int8"): None, ("sum", "float32"): "off by 2", ("sort", "int8"): None}
    show_self_test(Terminal(), SelfTest("cpu", ["sum", "sort"], ["int8", "float32"], outcomes), json=False)
    text = capsys.readouterr().out
    assert "sum  ok  X\nsort ok  ·\n" in text and "FAIL sum on float32: off by 2" in text
