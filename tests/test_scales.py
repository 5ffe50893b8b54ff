"""Scales and zero points that are tensors, and the rounding of quantizing."""

import ml_dtypes
import numpy as np
import pytest

from tests.models import assert_holds, model, saved


def spread(small, block, shape):
    for axis, size in enumerate(block):
        small = np.repeat(small, size, axis)
    return small[tuple(map(slice, shape))]


@pytest.mark.parametrize("seed", range(25))
def test_blocks_of_any_shape_dequantize_as_in_numpy(small_blocks, seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 12, random.integers(1, 4)))
    block = tuple(int(random.integers(1, length + 2)) for length in shape)
    counts = tuple(-(-length // size) for length, size in zip(shape, block, strict=True))
    dtype = [np.int8, np.uint8, ml_dtypes.float8_e4m3fn][seed % 3]
    stored = random.integers(0, 100, shape).astype(dtype)
    scale, zero = random.random(counts).astype(np.float16), random.integers(0, 9, counts).astype(np.uint8)
    saved("q.safetensors", {"w": stored, "w_scale": scale, "w_zero": zero})
    expected = (stored.astype(float) - spread(zero, block, shape)) * spread(scale, block, shape).astype(float)
    options = (
        "--scale",
        "{name}_scale",
        "--zero-point",
        "{name}_zero",
        "--scale-block",
        ",".join(map(str, block)),
    )
    small_blocks("copy", "q.safetensors", "o.npz", *options)
    assert_holds("o.npz", {"w": expected})
    assert small_blocks.json("print", "q.safetensors:w[::-3]", *options)["values"] == expected[::-3].tolist()


@pytest.mark.parametrize(
    ("scale", "options", "factor"),
    [
        ([[2], [3]], [], [[2], [3]]),
        ([2, 3, 4], [], [2, 3, 4]),
        ([2, 3], ["--scale-axis", "0"], [[2], [3]]),
        ([2], ["--scale-axis", "0"], 2),
        ([2, 3], ["--scale-block", "-1"], [[2], [3]]),
    ],
)
def test_scales_broadcast_or_lie_along_an_axis(cli, scale, options, factor):
    np.save("q.npy", stored := np.arange(6, dtype=np.int8).reshape(2, 3))
    np.save("s.npy", np.float32(scale))
    shown = cli.json("print", "q.npy", "--scale", "s.npy", "--zero-point", "1", *options)
    assert shown["values"] == ((stored - 1) * np.array(factor)).tolist()


@pytest.mark.parametrize(
    ("scale_shape", "options", "words"),
    [
        ((300,), [], "--scale-axis 0"),
        ((3, 2), [], "--scale-block 128,128 or 100,128"),
        ((7,), ["--scale-axis", "1"], "needs (256,)"),
        ((2, 2), ["--scale-block", "128,128"], "needs (3, 2)"),
        ((1,), ["--scale-axis", "0", "--scale-block", "2"], "exclude each other"),
    ],
)
def test_scales_that_do_not_fit(cli, scale_shape, options, words):
    np.save("q.npy", np.ones((300, 256), np.int8))
    np.save("s.npy", np.ones(scale_shape))
    assert words in cli.fails("reduce", "q.npy", "--scale", "s.npy", *options)


def test_scales_that_fit_either_axis_are_refused(cli):
    np.savez("q.npz", w=np.ones((2, 2), np.int8), s=[1.0, 2.0], f=np.ones(2))
    assert "--scale-axis" in cli.fails("reduce", "q.npz:w", "--scale", "q.npz:s")
    assert "not float64" in cli.fails("reduce", "q.npz:f", "--scale", "q.npz:s")
    assert "Give --scale an address" in cli.fails("reduce", "q.npz:w", "--scale", "2", "--scale-axis", "0")
    assert "no tensor has a companion" in cli.fails("reduce", "q.npz", "--scale", "{name}_scales")


def test_a_number_scales_8_bit_floats(cli):
    saved("q.safetensors", {"w": np.array([1.5, -2], ml_dtypes.float8_e4m3fn)})
    assert cli.json("print", "q.safetensors", "--scale", "0.5")["values"] == [0.75, -1]


def test_quantizing_by_companions_and_back(cli):
    weights = saved("m.safetensors", model(0))
    scales = {
        name: abs(value).max(1, keepdims=True) / 127 for name, value in weights.items() if value.ndim == 2
    }
    companions = {f"{name}_scale": scale for name, scale in scales.items()}
    saved("both.safetensors", weights | companions)
    saved("scales.safetensors", scales)
    stored = {
        name: np.rint(weights[name].astype(float) / scale).astype(np.int8) for name, scale in scales.items()
    }
    for number, (source, template) in enumerate(
        [("both", "{name}_scale"), ("m", "scales.safetensors:{name}")]
    ):
        path = f"q{number}.safetensors"
        cli(
            "copy",
            f"{source}.safetensors",
            path,
            "--dtype",
            "int8",
            "--to-scale",
            template,
            "--round",
            "even",
        )
        assert_holds(path, weights | stored | companions)
        assert not any(each["layout"] for each in cli.json("inspect", path)["tensors"])
        line = ("diff", path, "m.safetensors", "--scale", "1={name}_scale", "--any-dtype", "--atol")
        cli(*line, "0.02")
        cli(*line, "0.0001", code=1)


def test_quantizing_to_8_bit_floats_saturates(cli):
    np.savez("a.npz", w=[[1.0, 1e6], [0.0, 0.0]], w_scale=[[0.5], [0.0]])
    cli("copy", "a.npz", "q.safetensors", "--dtype", "e4m3", "--to-scale", "{name}_scale")
    assert cli.json("print", "q.safetensors:w")["values"] == [[2, 448], [0, 0]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--to-scale", "{name}_s"], "has a companion called"),
        (["--to-scale", "{name}_scale", "--transpose", "1,0"], "cut or rearranged"),
        (["--to-scale", "{name}_scale"], "index [1, 0] has the scale 0"),
        (["--round", "even"], "--round is for quantizing"),
    ],
)
def test_quantizing_that_is_refused(cli, options, words):
    np.savez("a.npz", w=np.ones((2, 2)), w_scale=[[0.5], [0.0]])
    assert words in cli.fails("copy", "a.npz", "q.npz", "--dtype", "int8", *options)


@pytest.mark.parametrize("scale", ["0.5", "s.npy"])
@pytest.mark.parametrize(
    ("rounding", "stored"),
    [("away", [-3, -1, 1, 3]), ("even", [-2, -1, 0, 3]), ("floor", [-3, -1, 0, 2]), ("trunc", [-2, 0, 0, 2])],
)
def test_each_rounding(cli, scale, rounding, stored):
    np.save("x.npy", np.array([-2.5, -0.7, 0.5, 2.7]) / 2)
    np.save("s.npy", 0.5)
    cli(
        "copy",
        "x.npy",
        "q.npy",
        "--dtype",
        "int8",
        "--to-scale",
        scale,
        "--to-zero-point",
        "10",
        "--round",
        rounding,
    )
    assert (np.load("q.npy") - 10).tolist() == stored


def test_a_weight_whose_scale_is_in_the_next_shard_is_refused(cli):
    weight, scale = np.ones(2, ml_dtypes.float8_e4m3fn), np.float32([2])
    saved("m1.safetensors", {"a": weight, "a_scale": scale, "b": weight})
    saved("m2.safetensors", {"b_scale": scale, "steps": np.arange(2)})
    said = cli.fails("copy", "m?.safetensors", "o.h5", "--scale", "{name}_scale", "--dtype", "f32")
    assert "m1.safetensors:b: it has 8 bits" in said and "another shard" in said


def test_companions_are_known_however_their_file_is_spelt(cli):
    np.savez("q.npz", w=np.int8([3]), w_scale=0.5)
    cli("copy", "q.npz", "o.npz", "--scale", "./q.npz:{name}_scale")
    assert_holds("o.npz", {"w": np.array([1.5])})
