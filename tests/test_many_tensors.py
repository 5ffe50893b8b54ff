"""transform, reduce, sort and scan on whole files, and reduce --across."""

import csv
import io

import h5py
import ml_dtypes
import numpy as np
import pytest

from tests.forked import forked, limit
from tests.models import assert_holds, metadata_of, model, saved


@pytest.fixture
def weights():
    return saved("m.safetensors", model(0), {"format": "pt"})


@pytest.mark.parametrize(
    ("arguments", "judge"),
    [
        (["transform", "--expr", "abs(x) * 2"], lambda x: abs(x) * 2),
        (["reduce", "--op", "max", "--axis", "-1"], lambda x: np.asarray(x.max(-1))),
        (["sort", "--flat", "--top", "3"], lambda x: np.sort(x, None)[:3]),
        (["scan", "--op", "max", "--flat"], lambda x: np.maximum.accumulate(x.ravel())),
    ],
)
def test_results_keep_their_names(small_blocks, weights, arguments, judge):
    command, *options = arguments
    small_blocks(command, "m.safetensors", *options, "-o", "o.safetensors")
    assert_holds("o.safetensors", {name: judge(value) for name, value in weights.items()})
    assert metadata_of("o.safetensors") == {"format": "pt"}
    shown = small_blocks.json(command, "m.safetensors", *options)["tensors"]
    assert len(shown) == len(weights)
    for each in shown:
        expected = judge(weights[each["name"]])
        assert (each["shape"], each["dtype"]) == (list(expected.shape), "float32")
        assert np.array_equal(np.float32(each["values"]), expected)


def test_single_numbers_make_a_table(cli, weights):
    heading, *rows = map(str.split, cli("reduce", "m.safetensors", "--op", "absmax").out.splitlines())
    assert heading == ["name", "absmax"]
    expected = {name: abs(value).max() for name, value in weights.items()}
    assert {name: float(word) for name, word in rows} == pytest.approx(expected, rel=1e-3)


def test_larger_results_are_shown_one_after_another(cli, weights):
    shown = cli("transform", "m.safetensors", "--expr", "x + 1").out
    assert [name for name in weights if f"x + 1 of {name}  " not in shown] == []


def test_names_stay_text_in_a_table(cli):
    saved("odd.safetensors", {"=1+2": np.ones(2), 'a,"b"': np.ones(3), "\x1b[31m[red]": np.ones(1)})
    rows = list(csv.reader(io.StringIO(cli("reduce", "odd.safetensors", "--format", "csv").out)))
    assert {name: float(total) for name, total in rows} == {"'=1+2": 2, 'a,"b"': 3, r"\x1b[31m[red]": 1}
    assert r"\x1b[31m[red]" in cli("reduce", "odd.safetensors").out


def test_files_that_share_a_name_are_told_apart(cli):
    for number in (1, 2):
        np.savez(f"run{number}.npz", loss=[number, 1])
    assert cli("reduce", "run*.npz", "--format", "plain").out == "run1.npz:loss 2\nrun2.npz:loss 3\n"
    assert "--across" in cli.fails("reduce", "run*.npz", "-o", "o.npz")


def test_inputs_pair_by_name_and_one_tensor_goes_with_each(cli, weights):
    other = saved("n.safetensors", model(1))
    np.save("gain.npy", gain := np.float32([1, 2, 3, 4]))
    cli("transform", "gain.npy", "m.safetensors", "n.safetensors", "--expr", "x * (y - z)", "-o", "o.npz")
    assert_holds("o.npz", {name: gain * (weights[name] - other[name]) for name in weights})


def test_a_file_of_one_tensor_pairs_if_the_others_have_its_name(cli, weights):
    saved("part.safetensors", {"layers.0.norm": np.ones(4, np.float32)})
    assert "--common" in cli.fails("transform", "m.safetensors", "part.safetensors", "--expr", "x + y")
    saved("gain.safetensors", {"gain": np.float32([2])})
    words = ("-e", "x * y", "-o", "o.npz")
    assert "name it: gain.safetensors:gain" in cli.fails(
        "transform", "m.safetensors", "gain.safetensors", *words
    )
    cli("transform", "m.safetensors", "gain.safetensors:gain", *words)
    assert_holds("o.npz", {name: 2 * value for name, value in weights.items()})


def test_only_the_common_names(cli, weights):
    base = model(1)
    del base["embed.weight"]
    saved("base.safetensors", base | {"head": np.ones(1)})
    line = ("transform", "m.safetensors", "base.safetensors", "--expr", "x - y", "-o", "o.npz")
    message = cli.fails(*line)
    assert all(word in message for word in ("embed.weight", "head", "--common", "--rename"))
    assert "2 of 8 names" in cli(*line, "--common").err
    assert_holds("o.npz", {name: weights[name] - base[name] for name in base})
    assert "no name in common" in cli.fails(*line, "--force", "--common", "--rename", "2=s/^/x/")


def test_a_fault_in_the_last_tensor_is_found_before_any_is_shown(cli, weights):
    saved("n.safetensors", model(1) | {"layers.10.norm": np.ones(3, np.float32)})
    outcome = cli("transform", "m.safetensors", "n.safetensors", "--expr", "x + y", code=2)
    assert not outcome.out and "layers.10.norm: the shapes (4,) and (3,)" in outcome.err


def test_what_holds_no_numbers_is_copied_with_a_note(cli):
    with h5py.File("a.h5", "w") as file:
        file.attrs["run"] = 7
        file["g/x"], file["g/labels"], file["void"] = [1.0, 2.0], ["a", "b"], h5py.Empty("f4")
        file["g"].attrs["site"] = "north"
    assert "g/labels" in cli("scan", "a.h5", "-o", "o.h5").err
    with h5py.File("o.h5") as file:
        assert (file.attrs["run"], file["g"].attrs["site"], file["void"].shape) == (7, "north", None)
        assert (list(file["g/x"]), list(file["g/labels"])) == ([1, 3], [b"a", b"b"])
    assert "not shown: g/labels, void" in cli("reduce", "a.h5").err


def test_a_float_type_is_only_for_real_results(cli):
    saved("a.safetensors", {"w": np.ones(2, np.float32), "ids": np.int64([1 << 40])})
    cli("transform", "a.safetensors", "--expr", "x + 1", "--dtype", "f16", "-o", "o.npz")
    assert_holds("o.npz", {"w": np.float16([2, 2]), "ids": np.int64([(1 << 40) + 1])})


def test_an_overflow_names_its_tensor(cli):
    np.savez("a.npz", fine=[1], large=[1 << 62])
    for address in ("a.npz", "a.npz:large"):
        assert "a.npz:large" in cli.fails("transform", address, "--expr", "x * 8")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_averaged_checkpoints_keep_their_types(small_blocks, dtype):
    models = [saved(f"e{n}.safetensors", model(n, dtype) | {"step": np.int64([n])}) for n in (1, 2, 3)]
    line = ("reduce", "e*.safetensors", "--across", "--op", "mean", "--keep-dtypes", "-o", "o.safetensors")
    assert "not floats are copied from e1.safetensors: step" in small_blocks(*line).err
    means = {
        name: np.mean([each[name].astype(float) for each in models], 0).astype(dtype) for name in model(0)
    }
    saved("expected.safetensors", means | {"step": np.int64([1])})
    small_blocks("diff", "o.safetensors", "expected.safetensors")


@pytest.mark.parametrize("op", ["sum", "median", "std", "argmax", "min"])
def test_across_equals_a_reduction_of_the_stack(small_blocks, op):
    random = np.random.default_rng(3)
    parts = [(9 * random.standard_normal((5, 7))).astype(dtype) for dtype in ("f4", "i2", ">f8", "f2")]
    for number, part in enumerate(parts):
        np.save(f"p{number}.npy", np.asfortranarray(part) if number else part)
    with h5py.File("all.h5", "w") as file:
        file.update({f"run{number}/out": part for number, part in enumerate(parts)})
    expected = getattr(np, op)(np.array(parts, float), axis=0)
    for addresses in (["p*.npy"], ["p0.npy", "p1.npy", "p2.npy", "p3.npy"], ["all.h5:run*/out"]):
        values = small_blocks.json("reduce", *addresses, "--across", "--op", op)["values"]
        np.testing.assert_allclose(values, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "needs --across"),
        (["--across", "--axis", "0"], "exclude each other"),
        (["--across"], "but b.npy has (3,)"),
    ],
)
def test_several_inputs_that_cannot_be_reduced(cli, options, words):
    np.save("a.npy", np.ones(2))
    np.save("b.npy", np.ones(3))
    assert words in cli.fails("reduce", "a.npy", "b.npy", *options)


@pytest.mark.parametrize(("op", "suffix"), [("mean", "h5"), ("median", "npz")])
def test_across_more_files_than_descriptors(op, suffix):
    values = np.random.default_rng(0).standard_normal((500, 2, 6))
    for number, (a, b) in enumerate(values):
        if suffix == "npz":
            np.savez(f"run{number}.npz", a=a, b=b)
        else:
            with h5py.File(f"run{number}.h5", "w") as file:
                file.update(a=a, b=b)
    forked("reduce", f"run*.{suffix}", "--across", "--op", op, "-o", "o.npz", given=[limit("NOFILE", 256)])
    assert_holds("o.npz", dict(zip("ab", getattr(np, op)(values, axis=0), strict=True)), rtol=1e-9)


def test_the_largest_values_and_where_they_are(cli):
    np.save("x.npy", np.array([[1.5, 9.25], [7.0, 0.0]]))
    line = ("sort", "x.npy", "--flat", "--descending", "--top", "2", "--coordinates")
    assert [row.split(maxsplit=1) for row in cli(*line).out.splitlines()[2:]] == [
        ["9.25", "[0, 1]"],
        ["7", "[1, 0]"],
    ]
    assert cli(*line, "--format", "csv").out == "9.25,0,1\n7,1,0\n"
    assert cli.json(*line) == {
        "shape": [2],
        "dtype": "float64",
        "values": [9.25, 7],
        "coordinates": [[0, 1], [1, 0]],
    }


def test_across_says_which_inputs_it_should_not_have(cli):
    for number in (1, 2):
        np.savez(f"run{number}.npz", a=[number], b=[0])
    assert "needs several inputs" in cli.fails("reduce", "run1.npz", "--across")
    assert "only one input" in cli("reduce", "run1*.npz", "--across").err
    line = ("reduce", "run*.npz", "--across", "-o", "run_sum.npz", "--overwrite")
    assert not cli(*line).err
    assert "run_sum.npz:a is among the inputs" in cli.fails(*line)
    assert not cli(*line, "--exclude", "run_sum.npz").err
    assert_holds("run_sum.npz", {"a": np.array([3]), "b": np.array([0])})


def test_coordinates_in_tensors_of_any_rank_make_a_table(cli):
    np.savez("x.npz", bias=[0, 1, 9], weight=[[0, 1], [9, 0]], step=3)
    line = ("reduce", "x.npz", "--op", "argmax", "--coordinates")
    rows = [["bias", "2"], ["weight", "1", "0"], ["step"]]
    assert list(map(str.split, cli(*line).out.splitlines())) == [["name", "argmax"], *rows]
    assert list(csv.reader(io.StringIO(cli(*line, "--format", "csv").out))) == rows
