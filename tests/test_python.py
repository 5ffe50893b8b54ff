"""`load`, `assert_close` and the pytest fixture."""

import re
import shutil
import signal
import subprocess
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest

import tensorcli
from tests.conftest import ROOT
from tests.matrix import STORAGES, cases, save_h5, seeded


@pytest.mark.parametrize("storage", STORAGES)
def test_load_gives_what_numpy_has(storage):
    for address, array, _ in cases("load", storage, specials=True):
        loaded = tensorcli.load(address, memory="8K")
        assert (loaded.shape, loaded.dtype.name) == (array.shape, array.dtype.name)
        assert loaded.astype(array.dtype).tobytes() == array.tobytes() and loaded.flags.writeable


def test_load_gives_a_dict_of_several_and_takes_options():
    save_h5("run.h5", g__b=[1, 2], g__a=[3.5], other=[0])
    save_h5("run2.h5", other=[1])
    assert {name: each.tolist() for name, each in tensorcli.load("run.h5:g").items()} == {
        "b": [1, 2],
        "a": [3.5],
    }
    assert sorted(tensorcli.load(Path("run.h5"), exclude=["g/a"], rename="s/other/o/")) == ["g/b", "o"]
    assert set(tensorcli.load("run*.h5:other")) == {"run.h5:other", "run2.h5:other"}
    np.int16([2, 4, 6, 8]).tofile("x.bin")
    assert tensorcli.load("x.bin[1]", raw_dtype=np.int16, raw_shape=(2, 2), scale=0.5).tolist() == [3, 4]


def test_assert_close_has_the_report_of_diff(cli):
    expected = seeded().normal(size=(6, 7))
    np.save("e.npy", expected)
    np.save("a.npy", expected.T)
    with pytest.raises(AssertionError) as failure:
        tensorcli.assert_close("a.npy", Path("e.npy"))
    assert f"{failure.value}\n" == cli("diff", "a.npy", "e.npy", code=1).out
    with pytest.raises(AssertionError, match="axes in another order") as failure:
        tensorcli.assert_close(expected.T, "e.npy")
    assert "tensorcli diff" not in str(failure.value)
    tensorcli.assert_close(expected.T, expected.astype(">f8"), transpose=(1, 0))
    tensorcli.assert_close(expected.astype(ml_dtypes.bfloat16), expected, any_dtype=True, max_rel_l2=0.01)
    tensorcli.assert_close(expected * 1.001, expected, 2e-3)


def test_loaded_text_equals_its_file():
    with h5py.File("words.h5", "w") as file:
        file["words"] = ["a", "é"]
    tensorcli.assert_close(tensorcli.load("words.h5"), "words.h5")


def test_dicts_pair_by_name():
    save_h5("e.h5", fc__weight=[1.0, 2.0], step=[3])
    tensorcli.assert_close({"fc": {"weight": np.array([1.0, 2.0])}, "step": [3]}, "e.h5")
    with pytest.warns(tensorcli.TensorWarning, match="--common leaves out"):
        tensorcli.assert_close({"module.step": [3]}, "e.h5", rename=r"s/^module\.//", common=True)
    with pytest.raises(AssertionError, match="fc/weight: missing"):
        tensorcli.assert_close({"step": [3]}, "e.h5")


@pytest.mark.parametrize(
    ("actual", "options", "words"),
    [
        ("gone.npy", {}, "no such file"),
        (None, {}, "NoneType"),
        ([[1], [1, 2]], {}, "holds 2 tensors"),
        ([[1], object()], {}, "object that holds no numbers"),
        (np.ma.masked_equal([1], 1), {}, "masked"),
        ({"a/b": [1], "a": {"b": [1]}}, {}, "twice"),
        ({}, {}, "holds no tensor"),
        ([1], {"rtol": -1}, "from 0 up"),
        ([1], {"atol": float("nan")}, "real number"),
        ([1], {"help": True}, "no option 'help'"),
        ([1], {"transpose": (1, 0)}, "--transpose has 2 axes"),
    ],
)
def test_what_would_be_exit_2_is_a_tensor_error(actual, options, words):
    with pytest.raises(tensorcli.TensorError, match=words):
        tensorcli.assert_close(actual, [1], **options)


def test_what_a_model_returns():
    x = np.ones((2, 3))

    def output(value):
        return x, None, {"cache": [(x[0], x), (x[0], value)], "loss": None, "hidden": [x, x]}

    names = {"0": x, "2/cache/0/0": x[0], "2/cache/0/1": x, "2/cache/1/0": x[0], "2/cache/1/1": x}
    tensorcli.assert_close(output(x), names | {"2/hidden": np.ones((2, 2, 3))})
    with pytest.raises(AssertionError, match="FAIL 2/cache/1/1"):
        tensorcli.assert_close(output(x + 1), output(x))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    weight = torch.arange(12.0, requires_grad=True).reshape(3, 4).T
    for dtype, judge in (
        (torch.bfloat16, ml_dtypes.bfloat16),
        (torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
    ):
        tensorcli.assert_close({"w": weight.to(dtype)}, {"w": np.arange(12).reshape(3, 4).T.astype(judge)})
    tensorcli.assert_close((weight.bfloat16(),) * 2, np.stack([weight.detach()] * 2), any_dtype=True)
    with pytest.raises(AssertionError, match="times 2"):
        tensorcli.assert_close(2 * weight, weight)
    with pytest.raises(tensorcli.TensorError, match="device meta"):
        tensorcli.assert_close(weight.to("meta"), weight)


def test_threads_do_not_meet_and_the_process_is_left_alone(capfd):
    def state():
        return signal.getsignal(signal.SIGINT), list(warnings.filters), np.geterr()

    def verdict(number):
        try:
            tensorcli.assert_close(tensorcli.load(f"x.h5:t[{number % 2}]"), "x.h5:t[0]")
        except AssertionError:
            return "differs"
        return "equal"

    save_h5("x.h5", t=[[1e308, 1.0], [-1e308, np.nan]])
    before = state()
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verdict, range(12))) == ["equal", "differs"] * 6
    assert state() == before and capfd.readouterr() == ("", "")


def test_importing_costs_nothing():
    code = (
        "import sys, pytest; before = set(sys.modules); import tensorcli, tensorcli.testing;"
        "print(sorted(set(sys.modules) - before))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed == "['tensorcli', 'tensorcli.testing']\n"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert list(project["entry-points"]["pytest11"].values()) == ["tensorcli.testing"]


SUITE = """
import os, ml_dtypes, numpy as np, pytest

VALUES = np.sqrt(np.arange(1.0, 25)).reshape(4, 6)
NAMES = ["a/b", "a:b", "A_b", "a_b", "../up", "*[0]", "é ü", "x" * 300, "x" * 301, ""]

@pytest.mark.parametrize("name", NAMES)
def test_awkward(tensor_golden, name):
    tensor_golden(VALUES + NAMES.index(name) + float(os.environ["NUDGE"]) * 1e-9, rtol=1e-6)

class TestModel:
    def test_layers(self, tensor_golden):
        tensor_golden(VALUES * (1 + float(os.environ["NUDGE"])), rtol=1e-5)
        tensor_golden({"fc.w": VALUES.astype(ml_dtypes.bfloat16), "g": {"step": 3}})
        tensor_golden(VALUES, name="turned", transpose=(1, 0))
"""


@pytest.mark.slow
def test_the_fixture_in_a_real_run(monkeypatch):
    def run(nudge, *words):
        monkeypatch.setenv("NUDGE", str(nudge))
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-p",
            "tensorcli.testing",
            "-p",
            "xdist.plugin",
            *words,
        ]
        return subprocess.run([*command, "suite"], capture_output=True, text=True).stdout

    def files():
        return {path.name: path.read_bytes() for path in Path("suite").glob("*.h5")}

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path("suite").mkdir()
    Path("suite/test_net.py").write_text(SUITE)
    missing = run(0, "-x")
    assert "1 failed" in missing and "no golden file" in missing and not files()
    written = run(0, "--update-tensor-goldens", "-n", "2")
    assert "11 passed" in written and written.count("tensorcli wrote") == 13
    first = files()
    assert len({name.lower() for name in first}) == 13 and "test_net.TestModel.test_layers+2.h5" in first
    changed = run(1)
    assert "1 failed, 10 passed" in changed and "It is EXPECTED times 2." in changed
    assert "1 passed" in run(1, "--update-tensor-goldens", "-k", "layers")
    assert [name for name, data in files().items() if data != first[name]] == [
        "test_net.TestModel.test_layers.h5"
    ]


OWN_FILES = """
import os, ml_dtypes, numpy as np, pytest, tensorcli

NUDGE = int(os.environ["NUDGE"])
VALUES = np.arange(6).reshape(2, 3) + NUDGE
TYPES = ["?", "i1", "u8", "f2", ">f4", "c8", "S3", "U3", "M8[D]", "m8[s]", "i2,f4", ml_dtypes.float8_e5m2]

@pytest.mark.parametrize("dtype", TYPES)
def test_types(tensor_golden, dtype):
    tensor_golden(VALUES.astype(dtype))

def test_text(tensor_golden):
    tensor_golden({"tokens": ["a", "é"], "out": {"text": "x" * (1 + NUDGE)}})

def test_names(tensor_golden):
    for step, name in enumerate([None, "2", None, "x", "x", 0]):
        tensor_golden(VALUES + step, name=name)

def test_nested(tensor_golden):
    tensor_golden((VALUES, None, [VALUES[0], {"w": VALUES}]), transpose={"2/1": (1, 0)})

def test_not_finite(tensor_golden):
    with pytest.raises(AssertionError, match="allow_nonfinite|no golden file"):
        tensor_golden({"x": [np.inf]})
    tensor_golden([NUDGE, np.nan], allow_nonfinite=True)

def test_options_are_applied_once(tensor_golden):
    tensor_golden({"m.m.a": VALUES, "b": 1, "c": 2}, rename="s/^m.//", exclude={"b", "c"})
    tensor_golden(VALUES.astype("i1"), scale=0.5, any_dtype=True)
    with pytest.raises(tensorcli.TensorError, match="2="):
        tensor_golden(VALUES, transpose="2=1,0")
"""


def test_values_pass_against_the_files_that_they_wrote(monkeypatch):
    def run(nudge, *words):
        monkeypatch.setenv("NUDGE", str(nudge))
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "tensorcli.testing", *words]
        return subprocess.run(command, capture_output=True, text=True).stdout

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path("test_own.py").write_text(OWN_FILES)
    assert "\n17 passed" in run(0, "--update-tensor-goldens")
    assert "\n17 passed" in run(0)
    assert "\n17 failed in" in run(1)
    assert not Path("test_own.test_not_finite.h5").exists()
    assert tensorcli.load("test_own.test_names+x-2.h5")[0, 0] == 4
    assert tensorcli.load("test_own.test_options_are_applied_once+2.h5[0]").tolist() == [0, 0.5, 1]


def test_the_examples_of_the_manual_run():
    pages = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("scripting.md", "guide-ci.md"))
    blocks = re.findall(r"^```python\n(.*?)^```", pages, re.M | re.S)
    shutil.copytree(ROOT / "samples", "samples")
    exec("".join(blocks), names := {})
    assert {"rows", "test_layer"} <= set(names)


def test_notes_are_warnings():
    np.save("x.npy", [1])
    with pytest.warns(tensorcli.TensorWarning, match="'idle' matches nothing"):
        tensorcli.assert_close("x.npy", "x.npy", exclude="idle")
