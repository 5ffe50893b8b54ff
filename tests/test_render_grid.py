"""The pretty format."""

import re

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def eighty_columns(empty_folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_slices_are_titled_and_numbered_as_in_the_file(cli):
    np.save("x.npy", np.arange(60).reshape(3, 4, 5) * 1.25 - 30)
    assert cli("print", "x.npy[1:, 2:, ::-2]").out.splitlines()[1:] == [
        "",
        "[1, :, :]",
        "     4      2      0",
        "2 │ 12.5   10      7.5",
        "3 │ 18.75  16.25  13.75",
        "",
        "[2, :, :]",
        "     4      2      0",
        "2 │ 37.5   35     32.5",
        "3 │ 43.75  41.25  38.75",
    ]


def test_a_long_vector_is_folded_into_rows(cli):
    np.save("x.npy", np.arange(10**5, 10**5 + 1003))
    lines = cli("print", "x.npy[::-1]").out.splitlines()
    assert lines[2].split() == ["+0", "-1", "-2", "-3", "-4"]
    assert lines[4] == " 997 │ 100997  100996  100995  100994  100993"
    assert lines[11:13] == ["   ⋮ │", "  39 │ 100039  100038  100037  100036  100035"]
    assert lines[-1].startswith("Left out: 923 of 1,003 values.")


def test_zones_and_nan_stand_out_without_colour(cli):
    np.save("x.npy", np.array([[9, 9, 9, 9], [9, 1, np.nan, 9], [9, 3, 4, 9], [9, 9, 9, 9]]))
    layout = ["--padding", "1", "--valid", "0:1,:"]
    full = cli("print", "x.npy", *layout, "--region", "full").out
    assert re.search(r"1 │ \(9\) +1 +\*nan\* +\(9\)\n2 │ \(9\) +3\? +4\? +\(9\)", full)
    assert "(x) padding" in full and "x? outside the valid region" in full and "*x* NaN" in full
    assert re.search(r"1 │ 9 +· +· +9", cli("print", "x.npy", *layout, "--region", "padding").out)


def test_channels_share_a_cell(cli):
    np.save("x.npy", np.arange(12, dtype=np.uint8).reshape(2, 2, 3))
    assert "1 │ 6 7 8 │ 9 10 11" in cli("print", "x.npy", "--channels", "3").out


@pytest.mark.parametrize("width", [40, 80, 160])
@pytest.mark.parametrize("shape", [(5000,), (70, 90), (3, 2, 500), (9, 7, 30, 30), (50, 50, 3), (4, 4, 64)])
def test_it_fits_the_width(cli, monkeypatch, shape, width):
    monkeypatch.setenv("COLUMNS", str(width))
    np.save("x.npy", np.random.default_rng(0).standard_normal(shape))
    channels = ["--channels", shape[-1]] * (shape[-1] in (3, 64))
    for options in ([], ["--heatmap"]):
        lines = cli("print", "x.npy", *channels, *options).out.splitlines()
        assert max(map(len, lines)) <= width and len(lines) < 100


def test_a_summary_has_the_right_values_and_counts_the_rest(cli):
    np.save("x.npy", np.arange(30 * 100 * 100).reshape(30, 100, 100))
    text = cli("print", "x.npy").out
    grids = re.findall(r"\[(\d+), :, :\]\n(.*)\n((?:.*│.*\n)+)", text)
    for index, header, body in grids:
        columns = list(map(int, re.findall(r"\d+", header)))
        rows = [list(map(int, re.findall(r"\d+", line))) for line in body.splitlines() if "⋮" not in line]
        for row, *values in rows:
            assert values == [int(index) * 10000 + row * 100 + column for column in columns]
    assert (grids[-1][0], rows[-1][0], columns[-1]) == ("29", 99, 99)
    assert (
        f"{30 - len(grids)} of 30 slices, {100 - len(rows)} of 100 rows, {100 - len(columns)} of 100" in text
    )


def test_a_huge_tensor_shows_at_once(cli):
    np.lib.format.open_memmap("x.npy", "w+", np.uint8, (1 << 12,) * 3)[-1, -1, -1] = 77
    assert re.search(r"4095 │.* 77\n", cli("print", "x.npy").out)


@pytest.mark.parametrize("shape", [(), (300,), (2, 45, 40)])
def test_all_shows_each_value_once(cli, small_blocks, shape):
    values = np.arange(np.prod(shape)).reshape(shape) + 0.5
    np.save("x.npy", values)
    for run in (cli, small_blocks):
        text = run("print", "x.npy", "--all").out
        assert sorted(map(float, re.findall(r"\d+\.5", text))) == values.reshape(-1).tolist()
        assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("options", [[], ["--all"], ["--heatmap"]])
def test_an_empty_tensor(cli, options):
    np.save("x.npy", np.zeros((2, 0)))
    assert cli("print", "x.npy", *options).out == "x.npy  (2, 0)  float64\n\nNo values.\n"
