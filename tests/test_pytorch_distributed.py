"""The folders of torch.distributed.checkpoint. tests/test_pytorch_judged.py has those that torch writes."""

import itertools
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.regions import to_slices
from tests.format_samples import assert_same, fetch, listing, mutations, noise
from tests.opening import open_container
from tests.pytorch_files import Call, Name, members_of, save

W = np.arange(24, dtype="f4").reshape(4, 6)
HALVES = [np.s_[0:2, 0:6], np.s_[2:4, 0:6]]


def record(name, **fields):
    return Call(f"torch.distributed.checkpoint.metadata.{name}", state=fields)


def size(numbers):
    return Call("torch.Size", tuple(numbers))


def save_distributed(array, boxes, folder="dcp", **place):
    """The tensor `model/w`, with each box in a rank's file after other bytes; and a value beside it."""
    os.makedirs(folder, exist_ok=True)
    chunks, places = [], {}

    def store(index, value):
        save(path := Path(folder, f"__{len(places)}_0.distcp"), value)
        path.write_bytes(b"other" + (data := path.read_bytes()))
        places[index] = record("Info", relative_path=path.name, offset=5, length=len(data), **place)

    for box in boxes:
        corner = size(part.start for part in box)
        chunks.append(record("Chunk", offsets=corner, sizes=size(array[box].shape)))
        store(record("Index", fqn="model.w", offset=corner), array[box])
    store(record("Index", fqn="step"), 7)
    properties = Call("Properties.Tensor", state=(Name(f"torch.{array.dtype}"), None))
    entries = {"model.w": record("Tensor", properties=properties, size=size(array.shape), chunks=chunks)}
    root = record(
        "Metadata",
        state_dict_metadata=entries | {"step": record("Bytes")},
        planner_data={"model.w": ("model", "w")},
        storage_data=places,
    )
    Path(folder, ".metadata").write_bytes(members_of(root)["data.pkl"])


@pytest.mark.parametrize("seed", range(8))
def test_shards_of_any_grid_are_put_together(small_blocks, seed):
    rng = random.Random(seed)
    array = noise("int32", tuple(rng.randint(2, 7) for _ in range(rng.randint(1, 3))))
    cuts = (sorted({0, n, *rng.sample(range(n), 2)}) for n in array.shape)
    boxes = list(itertools.product(*([slice(*ends) for ends in itertools.pairwise(each)] for each in cuts)))
    save_distributed(array, rng.sample(boxes, len(boxes)))
    assert_same(fetch(small_blocks, "dcp:model/w"), array)
    file = open_container("dcp/.metadata")
    assert file.find("").attrs() == {"step": 7}
    source = pickle.loads(pickle.dumps(file.find("model/w").open()))
    for _ in range(9):
        region = tuple(range(rng.randrange(n), n, rng.randint(1, 3)) for n in array.shape)
        assert_same(source.load(region), array[to_slices(region)])


def test_a_checkpoint_within_a_folder_is_a_group(cli):
    save_distributed(np.where(W == 23, np.nan, W), HALVES, "run/step.100")
    assert list(listing(cli, "run")) == ["step.100/model/w"]
    assert "at [3, 5]" in cli("check", "run", code=1).out


def test_a_slice_opens_only_its_own_shards(cli):
    save_distributed(W, HALVES)
    Path("dcp/__1_0.distcp").write_bytes(bytes(os.path.getsize("dcp/__1_0.distcp")))
    assert_same(fetch(cli, "dcp:model/w[:2]"), W[:2])
    assert "__1_0.distcp" in cli.fails("check", "dcp")


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [(HALVES[:1], "hold 12 values"), ([np.s_[0:2, 0:6], np.s_[1:3, 0:6]], "overlap, and leave a gap")],
)
def test_shards_that_do_not_make_the_whole(cli, boxes, cause):
    save_distributed(W, boxes)
    assert cause in cli.fails("check", "dcp")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: os.remove("dcp/__1_0.distcp"), "__1_0.distcp is missing"),
        (lambda: os.remove("dcp/__2_0.distcp"), "__2_0.distcp is missing"),
        (lambda: os.truncate("dcp/__1_0.distcp", 99), "truncated"),
        (lambda: os.truncate("dcp/.metadata", 9), "dcp/.metadata"),
        (lambda: os.remove("dcp/.metadata"), "the save did not finish"),
        (lambda: save_distributed(W, HALVES, transform_descriptors=["stream.zstd/1"]), "stream.zstd/1"),
    ],
)
def test_a_part_that_cannot_be_read_leaves_no_verdict(cli, damage, cause):
    save_distributed(W, HALVES)
    assert "Name its folder" in cli.fails("inspect", "dcp/__0_0.distcp")
    damage()
    assert cause in cli.fails("check", "dcp")


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_no_change_to_the_metadata_is_an_internal_error(cli):
    save_distributed(W, HALVES)
    codes = set()
    for data in mutations(Path("dcp/.metadata").read_bytes(), 150):
        Path("dcp/.metadata").write_bytes(data)
        codes.add(cli("check", "dcp", code=None).code)
    assert codes == {0, 2}
