"""The viewer as a user drives it, through Textual's pilot. Tests wait for work to end, never for a time."""

import asyncio
import os
import shutil
import threading
from functools import wraps

import h5py
import numpy as np
import pytest

from tensorcli.core import interrupts
from tensorcli.kernels import palettes
from tensorcli.storage.file_array import FileArray
from tests.conftest import ROOT
from tools.headless_viewer import viewing

ACTIVATIONS, KERNEL = ROOT / "samples/activations.h5", ROOT / "samples/kernel.h5"


def driven(test):
    @wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords))

    return run


def words(viewer, pane):
    return " ".join(viewer.text(pane).replace("│", " ").split())


@driven
async def test_the_first_screen_leads_to_the_first_nan(cli):
    async with viewing(ACTIVATIONS) as viewer:
        assert "1/out ✓ 2/out NaN 3/out NaN" in words(viewer, "tree")
        assert words(viewer, "footer").startswith("n next NaN") and words(viewer, "footer").endswith("q quit")
        await viewer.press("n")
        assert words(viewer, "main").startswith(
            "layers/2/out (2, 4, 8, 8) float32 1 NaN; first at [1, 2, 3, 5]"
        )
        assert words(viewer, "status") == "[1, 2, 3, 5] = nan"
        assert [
            part.text.strip() for line in viewer.lines("main") for part in line if part.style.reverse
        ] == ["*nan*"]
        await viewer.press("n")
        assert words(viewer, "main").startswith("layers/3/out") and "[1, 0, 2, 4]" in words(viewer, "status")
        await viewer.press("N", "N")
        assert words(viewer, "status") == "[1, 3, 4, 6] = nan passed the start, and went round"
        assert "nan" in cli("print", viewer.browser.pane.address()).out
        await viewer.pilot.press("q")
        await viewer.pilot.pause()
    assert viewer.app.return_code == 0 and viewer.app.shown.wants_to_quit


@driven
async def test_filter_open_step_and_resize():
    with h5py.File(ACTIVATIONS) as file:
        values = file["layers/1/out"][()]
    async with viewing(ACTIVATIONS) as viewer:
        await viewer.press("/", "1", "space", "O", "enter")
        assert words(viewer, "tree") == "▾ layers/ 1/out ✓" and "1 match '1 O'" in viewer.text("title")
        await viewer.press("enter", "]", "}", "down", "right")
        assert words(viewer, "status") == f"[1, 1, 1, 1] = {values[1, 1, 1, 1]!s}"
        assert "slice 6 of 8" in words(viewer, "main") and "…" in words(viewer, "main")
        await viewer.resize(160, 50)
        for number, row in enumerate(values[1, 1]):
            assert f"{number} {' '.join(f'{value:.6g}' for value in row)}" in words(viewer, "main")
        await viewer.resize(30, 8)
        assert words(viewer, "status").startswith("[1, 1, 1, 1]") and "q quit" in words(viewer, "footer")
        await viewer.resize(80, 24)
        await viewer.press("n")
        assert words(viewer, "status").endswith("No NaN.")
        await viewer.press("escape", "escape")
        assert "3/out" in words(viewer, "tree")


@driven
async def test_comparing():
    golden = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    output = golden.copy()
    output[1, 2, 1] += 0.5
    output[1, 2, 3] -= 2
    output[0, 0, 1] += 1e-4
    np.savez("out.npz", same=golden, off=output, turned=golden.T, surplus=golden)
    np.savez("golden.npz", same=golden.astype(np.float16), off=golden, turned=golden, lost=golden)
    async with viewing("out.npz", "golden.npz", "--atol", 0.001) as viewer:
        marks = [(line.split()[0], line.split()[-2]) for line in viewer.text("tree").splitlines()[:5]]
        assert marks == [
            ("same", "✓"),
            ("off", "differs"),
            ("turned", "shape"),
            ("surplus", "extra"),
            ("lost", "missing"),
        ]
        assert "float32 against float16 OK equal" in words(viewer, "main")
        await viewer.press("f")
        assert words(viewer, "status") == "[1, 2, 1] actual 21.5 expected 21.0 error 0.5"
        assert "FAIL 2 of 24 values differ" in words(viewer, "main")
        assert "2 actual 20 >21.5< 22 >21< expected 20 21 22 23" in words(viewer, "main")
        await viewer.press(">", "e")
        assert "2 0 >0.5< 0 >-2<" in words(viewer, "main") and "[1, 2, 3]" in words(viewer, "status")
        await viewer.press("m")
        assert "actual - expected" in words(viewer, "main") and words(viewer, "status").endswith("error -2")
        await viewer.press("f")
        assert "FAIL the shape is (4, 3, 2), and (2, 3, 4) is expected" in words(viewer, "main")
        await viewer.press("f")
        assert "there is only out.npz:surplus" in words(viewer, "main")


@driven
async def test_padding_and_quantization_look_as_in_print(cli):
    async with viewing(KERNEL, size=(120, 30)) as viewer:
        await viewer.press("end", "enter", "right", "p")
        printed = cli("print", f"{KERNEL}:blurred", "--region", "full").out.splitlines()
        assert [line for line in printed[1:] if line.strip() not in viewer.text("main")] == []
        # The cursor has stayed on the same value.
        assert words(viewer, "status") == "[2, 3] = 82"
        await viewer.press("tab", "up")
        assert "0.0625 0.125 0.0625" in words(viewer, "main")
        await viewer.press("s")
        assert "showing stored integers" in words(viewer, "main") and "16 32 16" in words(viewer, "main")


@driven
async def test_one_nan_and_one_outlier_among_a_hundred_million():
    values = np.lib.format.open_memmap("big.npy", "w+", np.float32, (10_000, 10_000))
    values[7777, 1234], values[2222, 8765] = np.nan, 1e6
    values.flush()
    async with viewing("big.npy", "--heatmap") as viewer:
        assert "1 NaN; first at [7777, 1234]" in words(viewer, "main") and "max 1e+06" in words(
            viewer, "main"
        )
        cells = [part.style for line in viewer.lines("main")[6:-3] for part in line if "▀" in part.text]
        colors = [
            tuple(color.triplet) for style in cells for color in (style.color, style.bgcolor) if color.triplet
        ]
        for entry in (palettes.NAN, palettes.LEVELS - 1):
            assert colors.count(tuple(palettes.palette(False)[entry])) == 1
        await viewer.press("g", *"2222,8766", "enter", "enter")
        assert words(viewer, "status") == "[2222, 8765] = 1000000.0" and "heat map" in words(viewer, "footer")


@driven
async def test_a_bad_tensor_and_a_vanished_file_are_messages():
    with h5py.File("x.h5", "w", track_order=True) as file:
        file.create_dataset("damaged", data=np.arange(1000.0), compression="gzip")
        file["dangling"] = h5py.SoftLink("/nowhere")
        file["sound"] = np.array([1, np.nan])
        chunk = file["damaged"].id.get_chunk_info(0)
    with open("x.h5", "r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * 64)
    async with viewing("x.h5") as viewer:
        assert "damaged" in words(viewer, "main") and "r reads the file anew" in words(viewer, "main")
        assert "error" in words(viewer, "tree")
        await viewer.press("down")
        assert "/nowhere" in words(viewer, "main")
        await viewer.press("home", "n")
        assert words(viewer, "status") == "[1] = nan 1 could not be read"
        os.rename("x.h5", "away.h5")
        await viewer.press("m")
        assert "x.h5: No such file" in words(viewer, "main")
        await viewer.press("r")
        assert "x.h5" in words(viewer, "main") and "r reads the file anew" in words(viewer, "main")
        with h5py.File("x.h5", "w") as file:
            file["other"], file["sound"] = [0], np.array([1, 7.5])
        await viewer.press("r")
        assert words(viewer, "status") == "[1] = 7.5" and "internal error" not in viewer.text()


@driven
async def test_names_and_values_stay_text():
    name = "[bold]\x1b[31m:smile:"
    with h5py.File("[red].h5", "w") as file:
        file[name], file["日本語" * 20] = ["[/x]\x1b]0;title\x07"], [1]
        file[name].attrs["[i]"] = "\x1b[2J"
    async with viewing("[red].h5") as viewer:
        screens = [viewer.text()]
        for key in ("d", "escape", "down"):
            await viewer.press(key)
            screens.append(viewer.text())
    assert "[red].h5" in screens[0] and r"[bold]\x1b[31m:smile:" in screens[0]
    assert r'"[/x]\x1b]0;title\x07"' in screens[0] and r'@[i] = "\x1b[2J"' in screens[1]
    assert all(line.isprintable() for screen in screens for line in screen.splitlines())


@driven
async def test_keys_are_answered_during_slow_work_which_stops_when_the_user_moves_on(monkeypatch):
    np.savez("x.npz", first=np.zeros(2), large=np.zeros((300, 300)), last=np.ones(2))
    is_reading, has_stopped, load = threading.Event(), threading.Event(), FileArray.load

    def endless(self, region):
        try:
            while np.prod([len(span) for span in region]) == 300 * 300:
                is_reading.set()
                interrupts.checkpoint()
                has_stopped.wait(0.01)
        except interrupts.Interrupted:
            has_stopped.set()
            raise
        return load(self, region)

    async def until(is_true):
        while not is_true():
            await viewer.pilot.pause(0.01)

    monkeypatch.setattr(FileArray, "load", endless)
    monkeypatch.setattr(
        FileArray, "load_into", lambda self, region, out: np.copyto(out, endless(self, region))
    )
    async with viewing("x.npz") as viewer, asyncio.timeout(60):
        await viewer.pilot.press("down")
        await until(lambda: is_reading.is_set() and "measuring" in viewer.text("main"))
        await viewer.pilot.press("enter", "end")
        await until(lambda: words(viewer, "status") == "[299, 299] = 0.0")
        assert not has_stopped.is_set()
        await viewer.pilot.press("tab", "down")
        await until(has_stopped.is_set)
        await viewer.settle()
        assert words(viewer, "main").startswith("last") and "large (300, 300) last" in words(viewer, "tree")


@driven
async def test_the_mouse():
    np.savez("x.npz", a=np.zeros(1), b=np.arange(400).reshape(100, 4))
    async with viewing("x.npz") as viewer:
        await viewer.pilot.click("#tree", offset=(3, 1))
        await viewer.settle()
        y, line = next((y, line) for y, line in enumerate(viewer.text("main").splitlines()) if " 22 " in line)
        await viewer.pilot.click("#main", offset=(line.index("22"), y))
        await viewer.settle()
        assert words(viewer, "status") == "[5, 2] = 22"


@driven
async def test_without_colour_a_nan_and_the_cursor_still_show():
    async with viewing(ACTIVATIONS, color=False) as viewer:
        await viewer.press("n", "m")
        assert "◆N" in viewer.text("main") and "N 1 NaN" in viewer.text("main")
        colors = [(part.style.color, part.style.bgcolor) for line in viewer.lines("main") for part in line]
        assert all(color is None or color.is_default for pair in colors for color in pair)


@pytest.mark.parametrize(
    ("options", "cause"),
    [((), "view needs a terminal"), (("--rtol", 1), "Name EXPECTED"), (("--json",), "view has no JSON")],
)
def test_refusals(cli, options, cause):
    shutil.copy(ACTIVATIONS, "x.h5")
    assert cause in cli.fails("view", "x.h5", *options)
