"""PyTorch files that are cut, inconsistent, or made to exhaust a reader."""

import os
import pickle
import pickletools
import random
import resource
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import TensorNode
from tensorcli.core.regions import whole
from tensorcli.formats.pytorch import pickles
from tensorcli.formats.pytorch.pickle_length import has_more_objects
from tensorcli.storage.local import LocalFile
from tests.format_samples import assert_same, fetch, listing, mutations, replace_bytes
from tests.opening import open_container
from tests.pytorch_files import Call, Name, NumPy, Storage, members_of, module, save, view, write_zip

W = np.arange(6, dtype=np.float32).reshape(2, 3)


def save_pickle(data):
    write_zip("x.pt", {"data.pkl": data})


@pytest.mark.parametrize("legacy", [False, True])
def test_a_file_that_is_cut_anywhere_is_refused(cli, legacy):
    save("whole.pt", {"a": W, "b": W}, legacy=legacy)
    data = Path("whole.pt").read_bytes()
    for size in range(len(data)):
        Path("x.pt").write_bytes(data[:size])
        with pytest.raises(TensorError, match="truncated" if size > 32 else "."):
            open_container("x.pt")
    assert "truncated" in cli.fails("inspect", "x.pt")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data/0": None}, "missing from the zip"),
        ({"data/0": bytes(20)}, "has 20 bytes, and should have 24"),
        ({"byteorder": "middle"}, "byte order"),
        (members_of(view(Storage(W), 1, (2, 3), (3, 1))), "reaches byte 28"),
        (members_of(view(Storage(W), 0, (2, 3), (-3, 1))), "not counts"),
        (members_of(view(Storage(W), 0, (2, 3), (1,))), "no place"),
        (members_of(view(Storage(W), 0, (1 << 40, 1 << 40), (0, 0))), "too large"),
        (members_of(view(Storage(W, "Odd"), 0, (), ())), "torch.OddStorage"),
    ],
)
def test_a_pickle_that_disagrees_with_its_storages(cli, changes, cause):
    write_zip("x.pt", {name: data for name, data in (members_of(W) | changes).items() if data is not None})
    assert cause in cli.fails("inspect", "x.pt")


def test_changed_data_fails_its_checksum_unless_there_is_none(cli):
    save("x.pt", W)
    checksum = zipfile.ZipFile("x.pt").getinfo("archive/data/0").CRC
    replace_bytes("x.pt", W.tobytes(), (W + 1).tobytes())
    assert "CRC" in cli.fails("print", "x.pt")
    replace_bytes("x.pt", checksum.to_bytes(4, "little"), bytes(4))
    assert_same(fetch(cli, "x.pt"), W + 1)


def test_a_legacy_storage_of_another_length(cli):
    save("x.pt", W, legacy=True)
    replace_bytes("x.pt", b"\6" + bytes(7) + W.tobytes(), b"\5" + bytes(7) + W.tobytes())
    assert "has 5 elements, and should have 6" in cli.fails("print", "x.pt")


def test_an_ordinary_pickle_is_called_that(cli):
    Path("x.pt").write_bytes(pickle.dumps({"w": W}))
    assert "torch.save did not write" in cli.fails("inspect", "x.pt")


def test_an_object_that_holds_itself(cli):
    loop = {"w": W, "list": []}
    loop["list"] += [loop, loop["list"]]
    save("x.pt", loop)
    assert list(listing(cli, "x.pt")) == ["w"]


def nested(levels, copies, inner=W):
    for _ in range(levels):
        inner = [inner] * copies
    return inner


def test_nesting_up_to_the_limit_is_read(cli):
    save("x.pt", {"w": nested(90, 1), "numbers": nested(90, 1, 7), "shared": nested(3, 5)})
    assert len(listing(cli, "x.pt", "--attrs")) == 126


EXHAUSTING = {
    "deep": (b"]" * 50_000 + b"a" * 49_999 + b".", "nests deeper"),
    "deep key": (b"})" + b"\x85" * 50_000 + b"Ns.", "nests deeper"),
    "deep by sharing": (
        members_of([inner := nested(60, 1, 7), nested(60, 1, inner)])["data.pkl"],
        "nests deeper",
    ),
    "doubling": (members_of(nested(60, 2, 7))["data.pkl"], "repeats its objects"),
    "doubling key": (b"})" + b"2\x86" * 60 + b"Ns.", "repeats its objects"),
    "doubling history": (members_of([nested(60, 2, {})] * 2000)["data.pkl"], "repeats its objects"),
    "deep history": (members_of([{}] * 2000 + [nested(120, 1, 7)])["data.pkl"], "nests deeper"),
    "long names": (members_of(nested(15, 2, {"k" * 4000: 1}))["data.pkl"], "repeats its objects"),
    "long bytes": (b"\x8e" + (1 << 62).to_bytes(8, "little") + b".", "truncated"),
    "long integer": (b"\x8b\xff\xff\xff\x7f.", "limit"),
    "endless line": (b"c" + b"a" * 100_000 + b"\n.", "makes no sense"),
}


@pytest.mark.parametrize("kind", EXHAUSTING)
def test_past_a_limit_it_is_refused(cli, kind):
    data, cause = EXHAUSTING[kind]
    save_pickle(data)
    assert cause in cli.fails("inspect", "x.pt")


@pytest.mark.parametrize(
    ("opcode", "count"), [(b"}", 4_100_000), (b"N", 20_100_000)], ids=["objects", "values"]
)
def test_a_pickle_that_is_too_long_is_refused_before_it_is_built(cli, monkeypatch, opcode, count):
    rounds, run = [], pickles._Machine._stops_within
    monkeypatch.setattr(pickles._Machine, "_stops_within", lambda self, n: rounds.append(n) or run(self, n))
    save_pickle(opcode * count + b".")
    assert "limit of 4,000,000 objects" in cli("inspect", "x.pt", code=2).err
    assert sum(rounds) < 600_000


@pytest.mark.parametrize("protocol", range(6))
def test_counting_steps_over_every_opcode_and_ends_with_the_pickle(protocol):
    rng = random.Random(protocol)
    kinds = [
        lambda: rng.getrandbits(rng.choice([4, 12, 30, 90, 3000])),
        lambda: "}.\né" * rng.choice([0, 1, 51, 52, 999]),
        lambda: rng.randbytes(rng.choice([3, 255, 256])),
        lambda: (rng.random(), None, True, {1}, frozenset([2]), Path("a"))[: rng.randrange(7)],
        lambda: {rng.random(): bytearray(2)},
    ]
    data = pickle.dumps([rng.choice(kinds)() for _ in range(3000)], protocol)
    opcodes = sum(1 for _ in pickletools.genops(data))
    Path("x").write_bytes(b"first" + data + b"}" * opcodes)
    assert not has_more_objects(LocalFile("x"), 5, opcodes)
    assert has_more_objects(LocalFile("x"), 5, opcodes // 5 - 1)
    Path("x").write_bytes(data[:-1] + b"}" * (opcodes + 1))
    assert has_more_objects(LocalFile("x"), 0, opcodes)


def test_a_large_memo_number_costs_nothing(cli):
    save_pickle(b"}r\xff\xff\xff\xff.")
    assert listing(cli, "x.pt") == {}


def read_everything(path):
    container = open_container(path)
    root = container.find("")
    for node in [root, *container.walk(root)]:
        repr(node.attrs())
        if isinstance(node, TensorNode):
            with suppress(TensorError):
                node.check_layout()
                if (source := node.open()).size < 1 << 20:
                    assert source.load(whole(source.shape)).shape == node.shape


def fuzz(count):
    """Only a TensorError may come of any change. Gives how many changed files were read."""
    place = (Storage(W.astype(np.int8), "QInt8"), 0, (2, 3), (3, 1))
    channels = (Name("torch.per_channel_affine"), np.ones(2), [0, 1], 0)
    value = {
        "net": module({"w": view(Storage(W), 1, (2, 2), (1, 2), neg=True)}, size=Call("torch.Size", (1, 2))),
        "arrays": [NumPy(W.T), np.float64(2), W.astype(np.uint16), b"\xff", {1.5}],
        "q": Call("torch._utils._rebuild_qtensor", *place, channels),
        "sparse": Call("torch._utils._rebuild_sparse_tensor", None, (W, W, (2, 2))),
    }
    members, read = members_of(value, protocol=5), 0
    save("legacy.pt", value, legacy=True)
    write_zip("zip.pt", members)
    for write, data in [
        (Path("x.pt").write_bytes, Path("legacy.pt").read_bytes()),
        (Path("x.pt").write_bytes, Path("zip.pt").read_bytes()),
        (lambda changed: write_zip("x.pt", members | {"data.pkl": changed}), members["data.pkl"]),
    ]:
        for changed in mutations(data, count):
            write(changed)
            with suppress(TensorError):
                read_everything("x.pt")
                read += 1
    return read


@pytest.mark.slow
def test_fuzzed_files_under_caps_on_time_and_memory():
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    code = "from tests.test_pytorch_damage import fuzz; print(fuzz(500))"
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, preexec_fn=cap, env=environment)
    assert done.returncode == 0, done.stderr.decode()
    assert 50 < int(done.stdout) < 1400
