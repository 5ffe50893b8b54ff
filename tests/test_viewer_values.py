"""What the viewer shows and finds, on random tensors and keys, with NumPy as the judge."""

import re

import h5py
import numpy as np
import pytest

from tensorcli.kernels.locating import is_nan
from tensorcli.ops.context import RunContext, RunSettings
from tensorcli.ops.show.search import find_extreme, find_next
from tensorcli.render.reports.lines import width_of
from tensorcli.storage.file_array import FileArray
from tensorcli.viewer.screen import ScreenLayout
from tools.headless_viewer import browser_for

MOVES = ["up", "down", "left", "right", "pageup", "pagedown", "home", "end", *"[]{}x<>"]
OTHERS = ["enter", "tab", "escape", *"nNiIfFm+-Lpse,.dtra?/g0"]


def shown(screen, *keys, size=(80, 20)):
    """The lines of each part after the keys. This spares the tests Textual, which is slow to drive."""
    jobs = screen.browser.jobs
    for key in (*keys, None):
        while True:
            parts = {
                part: getattr(screen, part)(*size) for part in ("title", "tree", "main", "status", "footer")
            }
            if not jobs.running:
                break
            while jobs.running:
                next(iter(jobs.running.values())).finished.wait()
                jobs.collect()
        if key is not None:
            screen.press(key, key if len(key) == 1 else "")
    return parts


def text(lines):
    return ["".join(part.text for part in line) for line in lines]


@pytest.fixture(autouse=True)
def no_resting(monkeypatch):
    monkeypatch.setattr("tensorcli.viewer.browser._RESTING", 0)


@pytest.mark.parametrize("seed", range(12))
def test_searches_in_any_storage(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 8, seed % 4))
    values = np.asarray(random.integers(-9, 9, shape), np.float32)
    values[random.random(shape) < 0.05] = np.nan
    values[random.random(shape) < 0.05] = np.inf
    np.save("x.npy", values.T.copy().T)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=tuple(random.integers(1, n + 1) for n in shape) or None)
    nans, finite = list(map(tuple, np.argwhere(np.isnan(values)))), np.where(np.isinf(values), np.nan, values)
    with RunContext(RunSettings(threads=2, memory=8 << 10)) as run, run.workspace() as work:
        for tensor in (work.one(name).values for name in ("x.npy", "x.h5")):
            for after in [None, *nans[:3], tuple(int(random.integers(n)) for n in shape)]:
                after = after and tuple(map(int, after))
                later = [at for at in nans if after is None or at > after]
                earlier = [at for at in nans if after is None or at < after]
                assert find_next(work.engine, [tensor], is_nan, after) == min(later, default=None)
                assert find_next(work.engine, [tensor], is_nan, after, backwards=True) == max(
                    earlier, default=None
                )
            for largest, judge in ((False, np.nanargmin), (True, np.nanargmax)):
                at = None if np.isnan(finite).all() else np.unravel_index(judge(finite), shape)
                assert find_extreme(work.engine, tensor, largest=largest) == at


@pytest.mark.parametrize(
    ("shape", "index"),
    [
        ((), ""),
        ((1,), ""),
        ((333,), ""),
        ((90, 70), "[::-2, 5:]"),
        ((3, 1, 40, 2, 30), ""),
        ((4, 50, 1), "[2]"),
    ],
)
def test_the_grid_the_cursor_and_the_address_agree_with_numpy(cli, shape, index):
    random = np.random.default_rng(len(shape))
    # Their lengths vary, and so do the widths of the columns.
    values = np.asarray(random.integers(0, 10**9, shape) // 10 ** random.integers(0, 9, shape))
    np.save("x.npy", values)
    with browser_for(f"x.npy{index}") as browser:
        screen = ScreenLayout(browser)
        for key in random.choice(MOVES, 25):
            size = (int(random.integers(30, 120)), int(random.integers(12, 30)))
            parts = shown(screen, str(key), size=size)
            at, value = re.match(r"\[(.*)\] = (\d+)", text(parts["status"])[0]).groups()
            assert int(value) == eval(f"values[{'2, ' * (index == '[2]')}{at or '()'}]")
            assert [
                part.text.strip()
                for line in parts["main"]
                for part in line
                if part.style and part.style.reverse
            ] == [value]
            rows = text(parts["main"][browser.pane.first_line + 1 :])
            on_screen = [int(number) for row in rows for number in re.findall(r"\d+", row.rpartition("│")[2])]
            in_view = eval(f"values{browser.pane.address().removeprefix('x.npy')}")
            assert on_screen == np.ravel(in_view).tolist()
            assert len(parts["main"]) <= size[1] and max(map(width_of, parts["main"])) <= size[0]


def test_the_grid_reads_a_screenful(monkeypatch):
    np.lib.format.open_memmap("x.npy", "w+", np.int8, (1 << 15, 1 << 15))
    monkeypatch.setattr("tensorcli.viewer.browser.Browser._measure", lambda *arguments, **keywords: None)
    read, load = [], FileArray.load
    monkeypatch.setattr(FileArray, "load", lambda self, region: read.append(region) or load(self, region))
    with browser_for("x.npy") as browser:
        assert text(shown(ScreenLayout(browser), "end", "up")["status"]) == ["[32766, 32767] = 0"]
    assert len(read) == 2 and all(len(rows) * len(columns) <= 1024 for rows, columns in read)


@pytest.mark.parametrize(
    ("typed", "status"),
    [
        ("1, 12, -1", "[1, 12, 5] = 197"),
        ("[1 11 2]", "[1, 11, 2] = 188"),
        ("13,4", "[0, 13, 4] = 82"),
        ("1,:,:", "[1, 10, 0] = 180"),
        ("0,3,0", "axis 1 has no 3"),
        ("2,10,0", "index 2 is out of range"),
        ("one", "cannot read 'one'"),
    ],
)
def test_going_to_an_index(typed, status):
    np.save("x.npy", np.arange(240).reshape(2, 20, 6))
    with browser_for("x.npy[:, 10:]") as browser:
        assert status in text(shown(ScreenLayout(browser), "g", *typed, "enter")["status"])[0]


def odd_tensors(path, random):
    with h5py.File(path, "w") as file:
        file["empty"], file["scalar"], file["null"] = np.zeros((0, 3)), random.random(), h5py.Empty("f4")
        file["words"], file["truth"] = [["a", "b" * 200]], random.random((9, 9)) < 0.5
        file["records"] = np.zeros(30, [("a", "f4"), ("b", "i2", 2)])
        file["g/complex"] = random.random((3, 4, 5)) + 1j
        file["g/odd"] = random.choice([np.nan, np.inf, -np.inf, 1e308, 0], (70, 300))
        file["g/packed"] = random.integers(0, 5, 500, np.int16)
        file["g/packed"].attrs["_FillValue"] = np.int16(3)
        file["g/ragged"] = np.ones(random.integers(2, 99, 2))
        file["padded"] = random.random((6, 7, 3))
        file["padded"].attrs["tensorcli.layout"] = '{"version": 1, "padding": [1, 1, 1, 1], "channels": 3}'
        file["to_group"], file["to_nothing"] = h5py.SoftLink("/g"), h5py.SoftLink("/no")
        file.create_group("bare").attrs["note"] = "nothing here"


@pytest.mark.parametrize("addresses", ["a.h5", "a.h5 b.h5", "?.h5", "narrow.npy a.h5:g/odd --max-rel-l2 1"])
def test_no_key_breaks_it(addresses):
    random = np.random.default_rng(len(addresses))
    odd_tensors("a.h5", random)
    odd_tensors("b.h5", random)
    np.save("narrow.npy", np.ones((70, 300), np.float16))
    with browser_for(*addresses.split()) as browser:
        screen = ScreenLayout(browser)
        shown(screen)
        count = len(browser.tree.visible_lines)
        for at in range(0, count, len(browser.tree.roots)):
            shown(screen, "escape", "escape", "escape")
            browser.tree.reveal(list(browser.tree.parents)[at % len(browser.tree.parents)])
            browser.follow_cursor()
            for key in ["enter", *random.choice(MOVES + OTHERS, max(5, 40 // count))]:
                size = (int(random.integers(1, 100)), int(random.integers(1, 30)))
                lines = [line for part in shown(screen, str(key), size=size).values() for line in text(part)]
                assert "internalerror" not in "".join(lines).replace(" ", "")
