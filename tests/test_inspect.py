import h5py
import numpy as np
import pytest

from tests.conftest import Cli
from tests.matrix import STORAGES, cases, save_h5, seeded, set_layout

pytest_plugins = ["tests.engine_rigs"]


def only(cli, *words):
    (tensor,) = cli.json("inspect", *words)["tensors"]
    return tensor


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("specials", [False, True])
def test_statistics_agree_with_numpy(small_blocks, storage, specials):
    for address, array, _ in cases(specials, storage, specials=specials):
        tensor = only(small_blocks, address, "--quantiles", "0,0.3,1", "--histogram")
        assert (tensor["shape"], tensor["dtype"], tensor["nbytes"]) == (
            [*array.shape],
            array.dtype.name,
            array.nbytes,
        )
        real = np.abs(array.astype(complex)) if array.dtype.kind == "c" else array.astype(float)
        finite, bad = real[np.isfinite(real)], np.argwhere(~np.isfinite(real))
        expected = {
            name: getattr(finite, name)() if finite.size else None for name in ("min", "max", "mean", "std")
        }
        tests = {
            "zeros": real == 0,
            "nan": np.isnan(real),
            "posinf": real == np.inf,
            "neginf": real == -np.inf,
        }
        expected |= {"count": array.size, **{name: mask.sum() for name, mask in tests.items()}}
        assert tensor["stats"].pop("first_nonfinite") == (bad[0].tolist() if len(bad) else None)
        for key, value in expected.items():
            assert tensor["stats"][key] == (
                None if value is None else pytest.approx(value, rel=1e-11, abs=1e-12)
            )
        quantiles = np.quantile(finite, [0, 0.3, 1]).tolist() if finite.size else [None] * 3
        assert tensor["stats"]["quantiles"] == quantiles
        edges, counts = tensor["histogram"]["edges"], tensor["histogram"]["counts"]
        assert sum(counts) == finite.size
        assert counts == (np.histogram(finite, edges)[0].tolist() if finite.size else [])


@pytest.mark.parametrize("scale", [1e308, 1e-300])
def test_statistics_at_the_ends_of_float64(small_blocks, scale):
    array = np.repeat([1.5, -1.5, 0.5, 1.0], 25)
    np.save("x.npy", array * scale)
    tensor = only(small_blocks, "x.npy", "--stats", "--histogram")
    assert (tensor["stats"]["mean"] / scale, tensor["stats"]["std"] / scale) == pytest.approx(
        (array.mean(), array.std())
    )
    assert sum(tensor["histogram"]["counts"]) == 100


def test_integer_extremes_are_exact(cli):
    np.save("x.npy", np.array([2**53 + 1, 2**64 - 1], np.uint64))
    stats = only(cli, "x.npy", "--stats")["stats"]
    assert (stats["min"], stats["max"]) == (2**53 + 1, 2**64 - 1)


def test_json_has_the_promised_keys(cli):
    save_h5("f.h5", g__t=np.zeros((4, 4), np.int8))
    set_layout("f.h5", "g/t", padding=[1, 1, 1, 1])
    listing = cli.json("inspect", "f.h5")
    (tensor,) = listing["tensors"]
    assert {"format", "chunks", "compression", "stored_bytes"} <= tensor.pop("storage").keys()
    layout = {"version": 1, "padding": [1, 1, 1, 1]}
    assert (
        tensor.items()
        >= {
            "address": "f.h5:g/t",
            "name": "g/t",
            "shape": [2, 2],
            "dtype": "int8",
            "nbytes": 4,
            "attrs": {},
            "layout": layout,
        }.items()
    )
    assert {"address": "f.h5:g", "name": "g", "attrs": {}} in listing["groups"]
    assert listing["links"] == []


def test_a_file_that_will_not_open_does_not_hide_the_others(cli):
    np.save("a.npy", [1])
    listing = cli.json("inspect", "missing.npy", "a.npy", code=2)
    assert [tensor["address"] for tensor in listing["tensors"]] == ["a.npy"]
    assert "missing.npy" in listing["error"]["message"]


def test_patterns_and_exclusions(cli):
    np.savez("f.npz", **dict.fromkeys(["a/w", "a/b/w", "a/bias", "c"], 0))
    for words, expected in [
        (["f.npz:a/*"], ["a/w", "a/b/w", "a/bias"]),
        (["f.npz:*/w"], ["a/w"]),
        (["f.npz:**/w"], ["a/w", "a/b/w"]),
        (["f.npz:?", "--exclude", "a/b*"], ["a/w", "c"]),
    ]:
        assert [tensor["name"] for tensor in cli.json("inspect", *words)["tensors"]] == expected
    assert "f.npz:a/bias" in cli.fails("print", "f.npz")


@pytest.mark.parametrize("bins", [1, 7, 100])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint32", "int64"])
def test_values_beside_an_edge_fall_in_the_right_bin(cli, dtype, bins):
    array = np.linspace(1, 120, bins + 1).astype(dtype)
    if array.dtype.kind == "f":
        inner = array[1:-1]
        array = np.concatenate([array, np.nextafter(inner, 0), np.nextafter(inner, 200), [np.nan, -np.inf]])
    else:
        array = np.arange(1, 121)
    np.save("x.npy", array.astype(dtype))
    counts, edges = np.histogram(array[np.isfinite(array)].astype("f8"), bins)
    found = only(cli, "x.npy", "--bins", bins)
    assert found["histogram"] == {"edges": edges.tolist(), "counts": counts.tolist()}
    assert "stats" not in found


def mixed_tensors():
    random = seeded("mixed")
    noise = random.normal(size=(30, 40))
    gappy = np.where(random.random(noise.shape) < 0.3, random.choice([np.nan, np.inf, -np.inf, 0], 40), noise)
    return {
        "gappy": gappy.astype("f4"),
        "far": noise + 1e9,
        "huge": noise * 4e307,
        "tiny": noise * 1e-300,
        "flat": np.full(70, 0.1),
        "void": np.full(70, np.nan, "f2"),
        "complex": noise + 1j,
        "high": np.uint64(2**64 - 1) - np.arange(99, dtype="u8"),
        "signed": (noise * 20).astype("i1"),
        "mask": noise > 1,
        "empty": np.zeros((0, 3)),
        "scalar": np.float32(2),
    }


def assert_figures_as_on_the_cpu(memory, bins, *engine):
    save_h5("x.h5", **mixed_tensors())
    words = ("inspect", "x.h5", "--quantiles", "0.5", "--bins", bins, "--memory", memory)
    for found, expected in zip(*(cli.json(*words)["tensors"] for cli in (Cli(*engine), Cli())), strict=True):
        for name in ("mean", "std"):
            figure = expected["stats"].pop(name)
            assert found["stats"].pop(name) == (figure and pytest.approx(figure, rel=1e-12, abs=0))
        assert found == expected


@pytest.mark.parametrize("bins", [5, 50])
def test_figures_on_the_gpu_stand_in(device, bins):
    assert_figures_as_on_the_cpu("256K", bins, "--engine", "gpu")


def test_figures_on_dask(cluster):
    assert_figures_as_on_the_cpu("512K", 5, "--engine", "dask", "--scheduler", cluster.address)


@pytest.mark.parametrize("name", ["gappy", "far", "signed"])
@pytest.mark.parametrize(
    ("line", "passes"),
    [
        ("inspect x.npy --stats", 1),
        ("inspect x.npy --histogram", 2),
        ("reduce x.npy --op argmax --skip-nan", 1),
        ("reduce x.npy --op absmax --skip-nan", 1),
    ],
)
def test_a_device_is_waited_for_once_a_block(device, name, line, passes):
    def waits_for(blocks):
        np.save("x.npy", np.resize(mixed_tensors()[name], (blocks, 256)))
        before = device.waits
        Cli("--engine", "gpu", "--memory", "128K", "--threads", "1")(*line.split())
        return device.waits - before

    assert 0 < waits_for(15) - waits_for(5) <= 10 * passes


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_damaged_tensor_does_not_hide_the_figures_of_others(cli, size):
    with h5py.File("x.h5", "w") as file:
        for number, name in enumerate("abc"):
            file.create_dataset(name, data=np.full(size, number), compression="gzip")
        offset = file["b"].id.get_chunk_info(0).byte_offset
    with open("x.h5", "r+b") as file:
        file.seek(offset)
        file.write(bytes(8))
    listing = cli.json("inspect", "x.h5", "--stats", "--memory", "16M", code=2)
    assert [tensor.get("stats", {}).get("mean") for tensor in listing["tensors"]] == [0, None, 2]
    assert "x.h5:b" in listing["error"]["message"]


def test_quantiles_as_text(cli):
    save_h5("x.h5", a=[0.0, 10, np.inf], b=[np.nan])
    assert "99.9%       9.99\n" in cli("inspect", "x.h5:a", "--quantiles", "0.5,0.999").out
    heading, _, first, second = cli("inspect", "x.h5", "--quantiles", "0.5").out.splitlines()[:4]
    assert (
        heading.endswith("50%") and first[: len(heading)].endswith(" 5") and second[len(heading) - 1] == "-"
    )
    assert "0.5 for 50%" in cli.fails("inspect", "x.h5", "--quantiles", "50")
