from pathlib import Path

import numpy as np
import pytest

from tests.matrix import (
    assert_same_bits,
    load_h5,
    result,
    save_h5,
    seeded,
    set_attrs,
    set_layout,
    stored_layout,
)


def test_regions_of_any_layout(small_blocks):
    random = seeded()
    for _ in range(40):
        inner = random.integers(1, 5, random.integers(1, 5)).tolist()
        top, right, bottom, left = random.integers(0, 3, 4).tolist()
        top, bottom = (top, bottom) if len(inner) > 1 else (0, 0)
        channels = [3] * int(random.integers(2))
        margins = [*[(0, 0)] * len(inner), (top, bottom), (left, right)][-len(inner) :] + [(0, 0)] * len(
            channels
        )
        is_border = np.pad(np.zeros(inner + channels, bool), margins, constant_values=True)
        buffer = random.integers(0, 99, is_border.shape)
        unpadded = buffer[~is_border].reshape(inner + channels)
        valid = [sorted(random.integers(0, n + 1, 2).tolist()) for n in inner[random.integers(len(inner)) :]]
        box = (..., *(slice(*span) for span in valid), *[slice(None)] * len(channels))
        np.save("x.npy", buffer)
        words = [
            "--padding",
            f"{top},{right},{bottom},{left}",
            "--valid",
            ",".join(f"{a}:{b}" for a, b in valid),
        ]
        words += ["--channels", 3] * len(channels)
        regions = {
            "valid": unpadded[box],
            "no-padding": unpadded,
            "full": buffer,
            "padding": buffer[is_border],
        }
        for region, expected in regions.items():
            shown = small_blocks.json("print", "x.npy[::-1]", *words, "--mode", region)
            assert (shown["shape"], shown["values"]) == ([*expected.shape], expected[::-1].tolist())
        assert small_blocks.json("reduce", "x.npy", *words)["values"] == unpadded[box].sum()


@pytest.fixture
def buffer():
    array = np.arange(30, dtype=np.int16).reshape(5, 6)
    save_h5("f.h5", t=array)
    set_layout("f.h5", "t", padding=[1, 1, 1, 1], valid=[[1, 3], [0, 2]], fixed_point=2)
    return array


def test_copy_takes_the_whole_buffer_and_its_layout(cli, buffer):
    cli("copy", "f.h5:t", "o.h5")
    assert_same_bits(load_h5("o.h5", "t"), buffer)
    assert stored_layout("o.h5", "t") == stored_layout("f.h5", "t")
    cli("copy", "f.h5:t", "o.h5:inner", "--region", "no-padding")
    assert stored_layout("o.h5", "inner") == {"version": 1, "valid": [[1, 3], [0, 2]], "fixed_point": 2}
    cli("copy", "f.h5:t[0]", "o.h5:row")
    assert_same_bits(load_h5("o.h5", "row"), buffer[2, 1:3])
    assert stored_layout("o.h5", "row") == {"version": 1, "fixed_point": 2}


def test_options_override_what_is_stored(cli, buffer):
    assert cli.json("print", "f.h5:t", "--valid", "0:1,0:1", "--scale", "3")["values"] == [[21]]
    cli("copy", "f.h5", "o.h5", "--padding", "0")
    assert "padding" not in stored_layout("o.h5", "t")


@pytest.mark.parametrize("output", ["o.npy", "o.npz", "o.bin", "-"])
def test_a_layout_is_never_dropped_in_silence(cli, buffer, output):
    assert "--region" in cli.fails("copy", "f.h5:t", output, "--stored")
    real = np.array(cli.json("print", "f.h5:t", "--region", "full")["values"])
    written = cli("copy", "f.h5:t", output, "--region", "full").data or Path(output).read_bytes()
    assert real.tobytes() in written


def test_saying_what_to_write(cli, buffer):
    cli("copy", "f.h5:t", "a.npy", "--region", "full", "--stored")
    assert_same_bits(np.load("a.npy"), buffer)
    cli("copy", "f.h5:t", "b.npy", "--region", "valid-region", "--dtype", "f32")
    assert_same_bits(np.load("b.npy"), (buffer[2:4, 1:3] / 4).astype(np.float32))


def test_computing_sees_real_values_and_sort_keeps_the_encoding(cli, buffer):
    valid = buffer[2:4, 1:3]
    assert_same_bits(result(cli, "reduce", "f.h5:t", "--op", "max"), valid.max() / 4)
    assert_same_bits(result(cli, "reduce", "f.h5:t", "--op", "max", "--stored"), valid.max())
    assert_same_bits(result(cli, "transform", "f.h5:t", "--expr", "-x"), -valid / 4)
    assert cli.json("inspect", "f.h5", "--stats")["tensors"][0]["stats"]["mean"] == valid.mean() / 4
    cli("sort", "f.h5:t", "--descending", "-o", "o.h5")
    assert_same_bits(load_h5("o.h5", "t"), valid[:, ::-1])
    assert stored_layout("o.h5", "t") == {"version": 1, "fixed_point": 2}
    assert cli.json("sort", "f.h5:t")["values"] == (valid / 4).tolist()


@pytest.mark.parametrize(
    ("words", "stored", "layout"),
    [
        (["--to-fixed-point", "1"], [1, -1, 3, 0, 127, -128], {"fixed_point": 1}),
        (
            ["--to-scale", "0.5", "--to-zero-point", "-3"],
            [-2, -4, 0, -3, 127, -128],
            {"scale": 0.5, "zero_point": -3},
        ),
    ],
)
def test_quantizing_rounds_halves_away_and_saturates(cli, words, stored, layout):
    np.save("x.npy", [0.25, -0.25, 1.25, np.nextafter(0.25, 0), 1e9, -np.inf])
    cli("copy", "x.npy", "o.h5", "--dtype", "int8", *words)
    assert_same_bits(load_h5("o.h5", "x"), np.int8(stored))
    assert stored_layout("o.h5", "x") == {"version": 1, **layout}
    cli("copy", "x.npy", "o.npy", "--dtype", "int8", *words)
    assert np.load("o.npy").tolist() == stored
    assert cli.json("print", "o.h5")["values"][:3] == [0.5, -0.5, 1.5]


def test_quantizing_nan_and_requantizing(cli, buffer):
    np.save("x.npy", [np.nan])
    assert "nan at index [0]" in cli.fails("copy", "x.npy", "o.npy", "--dtype", "int8", "--to-scale", 1)
    cli("copy", "x.npy", "o.npy", "--dtype", "int8", "--to-scale", 1, "--saturate")
    assert np.load("o.npy").tolist() == [0]
    cli("copy", "f.h5:t", "o.h5", "--dtype", "uint8", "--to-scale", "1/8")
    assert_same_bits(load_h5("o.h5", "t"), (buffer * 2).astype(np.uint8))


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 4, 3)])
def test_adding_padding(small_blocks, shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    np.save("x.npy", array)
    sides = [1, 2, 3, 4] if len(shape) > 1 else [0, 2, 0, 4]
    small_blocks("copy", "x.npy", "o.h5", "--to-padding", str(sides), "--fill", -1)
    margins = [(0, 0), (1, 3), (4, 2)][-len(shape) :]
    assert_same_bits(load_h5("o.h5", "x"), np.pad(array, margins, constant_values=-1))
    assert stored_layout("o.h5", "x") == {"version": 1, "padding": sides}


def test_padding_keeps_channels_together(cli):
    np.save("x.npy", np.ones((2, 2, 3), np.uint8))
    cli("copy", "x.npy", "o.h5", "--channels", 3, "--scale", 2, "--zero-point", 9, "--to-padding", 1)
    assert_same_bits(
        load_h5("o.h5", "x"), np.pad(np.load("x.npy"), [(1, 1), (1, 1), (0, 0)], constant_values=9)
    )


def test_a_prefix_describes_one_address(cli):
    np.save("a.npy", np.pad(np.ones((2, 2)), 1))
    np.save("b.npy", np.ones((2, 2)))
    cli("diff", "a.npy", "b.npy", "--padding", "1=1")
    cli("diff", "b.npy", "a.npy", "--padding", "1", "--padding", "1=0")
    assert "address 3" in cli.fails("diff", "a.npy", "b.npy", "--padding", "3=1")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--padding", "3,0"], "3 + 3 elements of axis 0, but the shape (5, 6) has only 5"),
        (["--padding", "1", "--valid", "0:5"], "0:5 is outside axis 1 of the unpadded shape (3, 4)"),
        (["--valid", "0:1,0:1,0:1"], "3 ranges"),
        (["--channels", "4"], "4 channels do not match the last axis of the shape (5, 6)"),
        (["--scale", "2"], "--to-scale"),
        (["--region", "padding"], "print and check"),
    ],
)
@pytest.mark.parametrize("command", [["reduce", "x.npy"], ["inspect", "x.npy"], ["copy", "x.npy", "o.h5"]])
def test_layouts_that_do_not_fit(cli, command, words, cause):
    np.save("x.npy", np.zeros((5, 6)))
    assert cause in cli.fails(*command, *words)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "padding": [1]}', "damaged"),
        ("{", "damaged"),
        ('{"version": 1, "padding": [9, 0, 0, 0]}', "9 + 0"),
    ],
)
@pytest.mark.parametrize(
    "command",
    [["print", "f.h5:t"], ["inspect", "f.h5:t"], ["copy", "f.h5", "o.h5"], ["copy", "f.h5:t", "o.h5"]],
)
def test_a_bad_stored_layout(cli, buffer, command, text, cause):
    set_attrs("f.h5", "t", **{"tensorcli.layout": text})
    assert cause in cli.fails(*command)
