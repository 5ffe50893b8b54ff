"""What every Python function does: make a run context of its own, and take arrays for addresses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorcli.api.arrays import container_of
from tensorcli.cli.keywords import JobSettings
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import conceal
from tensorcli.ops.context import RunContext
from tensorcli.ops.select.workspace import Workspace


@contextmanager
def job(settings: JobSettings, inputs: int, notes: dict[str, None] | None = None) -> Iterator[Workspace]:
    """All that would be exit 2 is raised as a TensorError. Each note becomes a key of `notes`."""
    if max(settings.reading.numbered, default=0) >= inputs:
        raise TensorError(f"an option is for an input beyond the {inputs} given", "N= counts them from 1.")
    with RunContext(settings.run, on_note=None if notes is None else notes.setdefault) as run:
        try:
            with run.workspace(settings.reading) as work:
                yield work
        except Exception as error:
            if (explained := run.explain(error)) is None or explained is error:
                raise
            raise explained from error


def address_for(work: Workspace, number: int, label: str, value: Any) -> str:
    """Text and paths are addresses already. Arrays get `label` as theirs, for this job."""
    if isinstance(value, str | os.PathLike):
        return conceal(os.fsdecode(value))
    work.files.adopt(container_of(label, value), work.reading.describe(number).raw)
    return label
