"""Heat maps on a terminal: pooling, scales, colours and legends."""

import re

import numpy as np
import pytest
from rich.console import Console
from rich.text import Text

from tensorcli.kernels import palettes
from tensorcli.kernels.palettes import LEVELS, palette, terminal_palette

# What readers without red or green cones see of linear RGB, after Viénot, Brettel and Mollon (1999).
SIGHTS = {
    "full": np.eye(3),
    "protanopia": [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    "deuteranopia": [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
}


def cielab(colors, sight="full"):
    """Another perceptual space than the one that the palettes were made in."""
    shares = np.asarray(colors) / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    to_xyz = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    x, y, z = np.cbrt(np.clip(linear @ np.transpose(SIGHTS[sight]), 0, 1) @ to_xyz.T / to_xyz.sum(1)).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], -1)


def rows_of(text):
    """The cells of the lines that start with a row's number."""
    return re.findall(r"^ *\d+ ([·░▒▓█~oO@N+±?/-]+)$", text, re.M)


def draw(cli, values, *options):
    np.save("x.npy", values)
    return cli("print", "x.npy", "--heatmap", *options).out


def half_blocks(line):
    """The upper and lower colour of each half block."""
    segments = Text.from_ansi(line).render(Console())
    return [(style.color, style.bgcolor) for text, style, _ in segments for letter in text if letter == "▀"]


@pytest.mark.parametrize("sight", SIGHTS)
def test_lightness_carries_the_size_for_every_reader(sight):
    rising, signed = (cielab(palette(diverges)[:LEVELS:12], sight) for diverges in (False, True))
    for arm in (rising, signed[:11], signed[:9:-1]):
        steps = np.diff(arm[:, 0])
        assert steps.min() > (0.75 if sight == "full" else 0.5) * steps.max() > 0
    assert np.linalg.norm(signed[:8] - signed[:12:-1], axis=1).min() > 20


@pytest.mark.parametrize("sight", SIGHTS)
@pytest.mark.parametrize("diverges", [False, True])
def test_nan_has_a_colour_of_its_own_for_every_reader(sight, diverges):
    seen = cielab(palette(diverges), sight)
    assert np.linalg.norm(seen[:LEVELS] - seen[palettes.NAN], axis=1).min() > 15


def test_256_colours_never_turn_back_in_lightness():
    from rich.color import Color

    rising, signed = (
        cielab([Color.from_ansi(number).get_truecolor() for number in terminal_palette(diverges)[:LEVELS]])[
            :, 0
        ]
        for diverges in (False, True)
    )
    for arm in (rising, signed[: LEVELS // 2], signed[: LEVELS // 2 : -1]):
        assert (np.diff(arm) >= 0).all() and len(set(arm)) >= 7


@pytest.mark.parametrize("colorterm", ["truecolor", ""])
def test_a_character_holds_two_rows_in_the_colours_that_there_are(cli, monkeypatch, colorterm):
    monkeypatch.setenv("COLORTERM", colorterm)
    text = draw(cli, np.repeat([[-2.0], [2.0], [0.0]], 20, axis=1), "--color", "always")
    first, second = (set(half_blocks(line)) for line in text.splitlines()[3:5])
    [(top, middle)], [(bottom, nothing)] = first, second
    entries = [0, LEVELS - 1, LEVELS // 2]
    if colorterm:
        assert [list(color.triplet) for color in (top, middle, bottom)] == palette(True)[entries].tolist()
    else:
        assert [color.number for color in (top, middle, bottom)] == [
            terminal_palette(True)[at] for at in entries
        ]
    assert nothing is None and ("38;2;" in text) == bool(colorterm)


def test_signed_data_is_centred_on_zero(cli):
    text = draw(cli, [[-2, -1, 0, 1, 2, 3, 4]])
    assert rows_of(text) == ["oo~~··░░▒▒▓▓██"] and "-2 oo~~·· 0 ··░░▒▒▓▓██ 4" in text


@pytest.mark.parametrize(
    ("usual", "outlier", "plain", "marked"),
    [(0, 1, "·", "█"), (1, 0, "█", "·"), (0, -1, "█", "·"), (-1e308, 1e308, "@", "█"), (100, -1, "█", "·")],
)
def test_one_outlier_is_never_hidden(cli, usual, outlier, plain, marked):
    values = np.full((200, 300), float(usual))
    values[151, 77] = outlier
    cells = "".join(rows_of(draw(cli, values)))
    assert set(cells) == {plain, marked} and cells.count(marked) == 1


def test_a_large_outlier_does_not_hide_a_smaller_one(cli):
    values = np.random.default_rng(0).random((200, 300))
    values[3, 3], values[150, 200] = 1000, 300
    assert "".join(rows_of(draw(cli, values))).replace("·", "") == "█░"
    text = draw(cli, values, "--range", "0,10")
    assert "".join(rows_of(text)).replace("·", "") == "██" and "≥ 10" in text


def test_means_do_not_overflow(cli):
    text = draw(cli, np.repeat([[1e308], [0.0], [-1e308]], 40, axis=0) * np.ones(8), "--pool", "mean")
    rows = rows_of(text)
    assert (rows[0], rows[20], rows[-1]) == ("█" * 8, "·" * 8, "@" * 8) and "the mean of 3 rows" in text


def test_a_log_scale(cli):
    assert rows_of(draw(cli, [[1e-4, 1e-3, 1e-2, 0.1, 1]], "--log")) == ["··░░▒▒▓▓██"]
    text = draw(cli, [[-1e4, -10, 0, 10, 100, 1e3]], "--log")
    assert rows_of(text) == ["@@~~··░░▒▒▓▓"] and "log scale from 1" in text


@pytest.mark.parametrize("order", "CF")
def test_no_nan_or_inf_is_hidden(cli, order):
    values = np.ones((50, 9, 33, 70), np.float32, order)
    values[27, 4, 17, 41], values[49, 8, 32, 69], values[0, 0, 0, 0] = np.nan, np.inf, -np.inf
    text = draw(cli, values, "--memory", "8M")
    cells = "".join(line for line in text.splitlines() if re.match(r" *\d+ [▒N+-]", line))
    assert [cells.count(sign) for sign in "N+-"] == [1, 1, 1]
    assert "N 1 NaN" in text and "+ 1 +Inf" in text and "- 1 -Inf" in text


def test_each_slice_has_its_own_map(cli):
    text = draw(cli, np.zeros((3, 8, 100, 100), np.int8))
    assert re.findall(r"\[(\d), (\d)\]", text) == [(str(n), str(c)) for n in range(3) for c in range(8)]
    assert max(map(len, text.splitlines())) <= 100


def test_padding_is_marked_and_kept_out_of_the_scale(cli):
    values = np.pad([[1.0, 2.0, 50.0]], 1, constant_values=1e9)
    text = draw(cli, values, "--padding", "1", "--valid", "0:1,0:2", "--region", "full")
    assert rows_of(text)[1] == "//··██??//" and "1 ··░░▒▒▓▓██ 2" in text


@pytest.mark.parametrize(
    "values", [3.5, [np.nan], [True, False], [1 + 1j, 0], [5e-324, 0, -5e-324], [[7] * 3]]
)
@pytest.mark.parametrize("options", [[], ["--log", "--color", "always"], ["--pool", "mean", "--range", "9,"]])
def test_odd_tensors_are_drawn_without_a_warning(cli, values, options):
    np.save("x.npy", values)
    outcome = cli("print", "x.npy", "--heatmap", *options)
    assert not outcome.err and len(outcome.out.splitlines()) >= 5


@pytest.mark.parametrize("text", ["1", "2,1", "1,1", "a,b", "0,inf", "1,2,3", ",", "nan,1"])
def test_a_bad_range(cli, text):
    np.save("x.npy", [1.0])
    assert "--range" in cli.fails("print", "x.npy", "--range", text)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i8"])
def test_a_histogram_over_a_range(small_blocks, dtype):
    values = (np.random.default_rng(1).random(200) * 100).astype(dtype)
    np.save("x.npy", values)
    for low, high in [(20, 60), (-1000, 1000), (200, 300), (-5, 0)]:
        found = small_blocks.json("inspect", "x.npy", "--bins", 8, "--range", f"{low},{high}")
        counts, edges = np.histogram(wide := values.astype(float), 8, (low, high))
        outside = {"below": (wide < low).sum(), "above": (wide > high).sum()}
        assert found["tensors"][0]["histogram"] == {"edges": list(edges), "counts": list(counts), **outside}


def test_a_histogram_on_a_log_scale(cli):
    np.savez("x.npz", a=[1, 5, 10, 999, 1000, np.inf], b=[-1000, -20, 0, 0.5e1, 30, 1000, np.nan])
    first, second = (
        each["histogram"] for each in cli.json("inspect", "x.npz", "--log", "--bins", 6)["tensors"]
    )
    assert first["edges"][::2] == [1, 10, 100, 1000] and first["counts"] == [1, 1, 1, 0, 0, 2]
    assert second == {"edges": [-1000, -100, -10, 0, 10, 100, 1000], "counts": [1, 1, 0, 2, 1, 1]}
    for address in ("x.npz", "x.npz:a"):
        assert "1 below, 2 above" in cli("inspect", address, "--range", "2,10").out
        assert "5 below" in cli("inspect", address, "--range", "2000,3000").out
