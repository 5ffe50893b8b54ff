"""One rank of a job that saves sharded checkpoints: `python -m tests.distributed_ranks RANK`."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

RANKS = 2


def state(spread=lambda tensor, placement: tensor):
    generator = torch.Generator().manual_seed(0)
    model = {
        "rows.weight": spread(torch.randn(7, 6, generator=generator), Shard(0)),
        "columns.weight": spread(torch.randn(4, 9, 2, generator=generator).bfloat16(), Shard(1)),
        "one_row": spread(torch.arange(5).reshape(1, 5), Shard(0)),
        "everywhere": spread(torch.randn(3, generator=generator), Replicate()),
        "empty": torch.ones(0, 2),
    }
    return {"model": model, "optimizer": {"state": [{"step": torch.tensor(3.0)}], "lr": 0.5}, "epoch": 4}


def main(rank):
    dist.init_process_group("gloo", Path("meeting").absolute().as_uri(), rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    sharded = state(lambda tensor, placement: distribute_tensor(tensor, mesh, [placement]))
    dcp.save(sharded, checkpoint_id="run/step.100")
    summand = DTensor.from_local(torch.ones(2), mesh, [Partial()])
    torch.save(sharded["model"] | {"summand": summand}, f"rank{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]))
