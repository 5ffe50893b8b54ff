import numpy as np
import pytest

from tests.conftest import Cli, spawn
from tests.matrix import DTYPES, NARROW, STORAGES, assert_same_bits, cases, result, seeded, store, values

REAL = [dtype for dtype in DTYPES if dtype != "complex64"]


def stable_order(array, axis, descending):
    if array.dtype.kind in "biu":
        return np.argsort(~array if descending else array, axis, kind="stable")
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float64)
    return np.argsort(-wide if descending else wide, axis, kind="stable")


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("mode", ["values", "indices", "by"])
@pytest.mark.parametrize("descending", [False, True])
def test_agrees_with_numpy(small_blocks, storage, mode, descending):
    for address, keys, random in cases((mode, descending), storage, REAL, specials=True):
        carried, words = keys, [address, *["--indices"] * (mode == "indices"), *["--descending"] * descending]
        if mode == "by":
            other, carried = store(
                values(random, keys.shape, random.choice(DTYPES)), random.choice(STORAGES), "y"
            )
            words = [other, "--by", *words]
        axis = int(random.integers(-keys.ndim, keys.ndim)) if keys.ndim and random.random() < 0.7 else None
        if axis is None:
            keys, carried = keys.reshape(-1), carried.reshape(-1)
        top = int(random.choice([0, 1, 3, 40])) if random.random() < 0.4 else None
        order = stable_order(keys, axis or 0, descending)
        order = order.take(np.arange(keys.shape[axis or 0])[:top], axis or 0)
        words += (["--flat"] if axis is None else ["--axis", axis]) + ([] if top is None else ["--top", top])
        expected = order if mode == "indices" else np.take_along_axis(carried, order, axis or 0)
        assert_same_bits(result(small_blocks, "sort", *words), expected)


PATTERNS = {
    "random": lambda random, n: random.integers(0, 2**64, n, np.uint64),
    "constant": lambda random, n: np.full(n, 7, np.uint64),
    "few": lambda random, n: random.choice(random.integers(0, 2**64, 3, np.uint64), n),
    "sorted": lambda random, n: np.arange(n, dtype=np.uint64),
    "reversed": lambda random, n: np.arange(n, dtype=np.uint64)[::-1],
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "float32", "float64"])
@pytest.mark.parametrize("memory", ["4K", "64K", "1M"])
def test_long_lines_in_memory_and_spilled(pattern, dtype, memory, tmp_path):
    """The smallest budget merges in several rounds. Random bits give NaNs of every sign and payload."""
    size = np.dtype(dtype).itemsize
    array = (
        PATTERNS[pattern](seeded(pattern), {"4K": 1100}.get(memory, 20_000)).astype(f"u{size}").view(dtype)
    )
    np.save("x.npy", array)
    (tmp_path / "scratch").mkdir()
    cli = Cli("--memory", memory, "--threads", 3, "--scratch", "scratch")
    assert_same_bits(result(cli, "sort", "x.npy"), array[stable_order(array, 0, False)])
    assert_same_bits(result(cli, "sort", "x.npy", "--indices", "--descending"), stable_order(array, 0, True))
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("dtype", [np.float16, *NARROW])
@pytest.mark.parametrize("memory", ["128K", "1G"])
@pytest.mark.parametrize("descending", [False, True])
def test_every_bit_pattern_keeps_its_bits(dtype, memory, descending):
    size = np.dtype(dtype).itemsize
    bits = seeded().permutation(np.arange(1 << 16)).astype(f"u{size}")
    np.save("x.npy", bits)
    actual = result(
        Cli("--memory", memory),
        "sort",
        "x.npy",
        "--view",
        np.dtype(dtype).name,
        *["--descending"] * descending,
    )
    assert_same_bits(actual.view(bits.dtype), bits[stable_order(bits.view(dtype), 0, descending)])


def test_long_lines_across_the_storage(small_blocks):
    array = values(seeded(), (700, 3, 2), "float32", specials=True)
    np.save("x.npy", array)
    expected = np.take_along_axis(array, stable_order(array, 0, False), 0)
    assert_same_bits(result(small_blocks, "sort", "x.npy", "--axis", 0), expected)


def test_text_can_be_ordered_by_numbers(cli):
    np.save("names.npy", np.array(["c", "a", "b"]))
    np.save("keys.npy", [3, 1, 2])
    assert result(cli, "sort", "names.npy", "--by", "keys.npy").tolist() == ["a", "b", "c"]


def test_commands_chain_through_a_pipe():
    np.save("x.npy", seeded().permutation(300_000))
    with (
        spawn("sort", "x.npy", "-o", "-") as first,
        spawn("reduce", "-", "--op", "max", stdin=first.stdout) as second,
    ):
        assert second.communicate() == (b"299999\n", b"")
    assert (first.returncode, second.returncode) == (0, 0)


def test_refusals(cli):
    np.save("x.npy", np.zeros((2, 3)))
    np.save("z.npy", np.zeros(3, complex))
    assert "needs an order" in cli.fails("sort", "z.npy")
    assert "(2, 3)" in cli.fails("sort", "z.npy", "--by", "x.npy")
    assert "exclude each other" in cli.fails("sort", "x.npy", "--flat", "--axis", 0)
    assert "--force" in cli.fails("sort", "x.npy", "-o", "z.npy")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "float16", NARROW[0]])
@pytest.mark.parametrize("descending", [False, True])
def test_long_lines_of_small_types_are_counted(cli, dtype, descending):
    array = values(seeded("counted"), (2_200_000,), dtype, specials=True)
    address, array = store(array, "contiguous" if dtype == "float16" else "c")
    words = ["--descending"] * descending + ["--view", "bf16"] * (dtype == NARROW[0])
    found = result(cli, "sort", address, *words)
    assert found.tobytes() == array[stable_order(array, 0, descending)].tobytes()


@pytest.mark.parametrize("arranged", [np.sort, np.flip, np.round, np.ones_like])
def test_the_top_of_a_line_of_many_blocks(cli, arranged):
    values = arranged(np.random.default_rng(0).normal(size=70_001).astype("f4"))
    np.save("x.npy", values)
    cli("sort", "x.npy", "--descending", "--top", 7, "--indices", "--memory", "4M", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.argsort(-values, kind="stable")[:7])
