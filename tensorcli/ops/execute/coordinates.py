"""Turning flat positions into indexes, as they are emitted."""

from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.dtypes import INT64
from tensorcli.core.regions import Region, Shape
from tensorcli.ops.execute.passes import Emitter, Job, Target


def _emit_indexes(emit: Emitter, shape: Shape, region: Region, positions: HostArray) -> Any:
    indexes = np.stack(np.unravel_index(positions.reshape(-1), shape), axis=-1).astype(INT64, copy=False)
    return emit(HOST, (*region, range(len(shape))), indexes)


def as_coordinates(positions: Job, shape: Shape) -> Job:
    """Each position in the C order of `shape` becomes an index, along a new last axis."""

    def fill(target: Target) -> None:
        encoder = partial(_emit_indexes, target.emit, shape)
        positions.fill(Target(target.slot, Emitter(encoder, INT64, positions.conversions)))

    block = None if positions.block is None else (*positions.block, len(shape))
    return Job((*positions.shape, len(shape)), INT64, fill, block)
