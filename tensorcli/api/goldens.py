"""Golden files: what each is called, comparing with one, and writing it."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorcli.api.functions import Tensors, assert_as_set, read_options
from tensorcli.api.jobs import address_for, job, nested
from tensorcli.cli.keywords import JobSettings
from tensorcli.core.backend import HOST
from tensorcli.core.dtypes import is_inexact
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.tensor import Tensor
from tensorcli.formats.base import WriteOptions
from tensorcli.ops.compare.pairs import DiffOptions, rearranged
from tensorcli.ops.execute.passes import stream_blocks
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.select.walk import Row
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.destination import PlannedTensor, WriteSettings, destination
from tensorcli.render.words import escape

_LONGEST_STEM = 120
_UPDATE = "If these values are right, run pytest with --update-tensor-goldens."


def golden_path(test_file: Path, test: str, part: str | None) -> Path:
    """`test` has its classes and parameters: "TestConv.test_pad[2-same]". `part` tells its files apart.

    A name that any file system might refuse, or take for another, is cleaned and gets a digest.
    """
    function, _, parameters = test.partition("[")
    words = [f"{test_file.stem}.{function}", parameters.removesuffix("]"), part or ""]
    clean = [re.sub(r"[^A-Za-z0-9_.-]+", "_", word) for word in words]
    stem = clean[0] + (f"-{clean[1]}" if parameters else "") + (f"+{clean[2]}" if part else "")
    # Some file systems ignore case, which is often the only difference between two parameters.
    if clean != words or "".join(words[1:]) != "".join(words[1:]).lower() or len(stem) > _LONGEST_STEM:
        digest = hashlib.sha256(ascii(words).encode()).hexdigest()[:10]
        stem = f"{stem[:_LONGEST_STEM]}+{digest}"
    return test_file.with_name(f"{stem}.h5")


def _for_actual_alone(options: Mapping[str, Any]) -> tuple[JobSettings, DiffOptions, Tensors | None]:
    """Apply the input options to ACTUAL only.

    The golden file's values were renamed, cut and scaled already.
    """
    settings, comparing, mask = read_options(options)
    if (
        1 in settings.reading.own
        or comparing.moves[1].is_asked
        or any(each.side for each in comparing.settings)
    ):
        raise TensorError("an option with 2= would describe the golden file", "Describe ACTUAL instead.")
    numbered = {0: settings.reading.describe(0), 1: InputOptions()}
    return settings._replace(reading=settings.reading._replace(numbered=numbered)), comparing, mask


def _as_kept(value: Any) -> Any:
    """The values as the golden file will hold them. HDF5 has no fixed-width Unicode."""
    if isinstance(value, Mapping):
        return {
            key: _as_kept(np.asarray(item) if isinstance(item, str) else item) for key, item in value.items()
        }
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value


def _require_finite(work: Workspace, values: Tensor, label: str) -> None:
    """NaN equals NaN, so a golden file that held one would pass the very fault that made it."""
    blocks = (block for _, block in stream_blocks(work.engine, values)) if is_inexact(values.dtype) else ()
    if not all(np.isfinite(HOST.widen(block, values.dtype)).all() for block in blocks):
        raise AssertionError(
            f"{escape(label)} holds NaN or Inf, so no golden file is written. "
            "If that is right, pass allow_nonfinite=True."
        )


def _write(
    path: Path, actual: Tensors, settings: JobSettings, comparing: DiffOptions, *, allow_nonfinite: bool
) -> None:
    """The values as they are compared."""
    writing = WriteSettings(WriteOptions(overwrite=True))
    with job(settings, 2) as work:
        address = address_for(work, 0, "<actual>", actual)
        with destination(work, str(path), writing, [address]) as target:
            planned = []
            tensors = work.select(address).with_links_followed().tensors()
            comparing = comparing.among([Row(each.relative_name, (each,)) for each in tensors])
            for each in tensors:
                variable = work.open(each)
                values = rearranged(work.engine, variable, comparing.for_name(each.relative_name).moves[0])[
                    0
                ].values
                if not allow_nonfinite:
                    _require_finite(work, values, variable.label)
                planned.append(
                    PlannedTensor(writing.spec(each.relative_name, values, Layout()), values, variable.label)
                )
            target.write(planned)


def check_golden(
    path: Path, actual: Tensors, options: Mapping[str, Any], *, update: bool, allow_nonfinite: bool
) -> bool:
    """Compare with the golden file. With `update`, write it if it is missing or differs. True if written."""
    __tracebackhide__ = True
    actual, settings = _as_kept(nested(actual)), _for_actual_alone(options)
    try:
        if not path.exists():
            raise AssertionError(f"there is no golden file {path}")
        assert_as_set(actual, path, *settings)
    except AssertionError as failure:
        if not update:
            raise AssertionError(f"{failure}\n{_UPDATE}") from None
    except TensorError:
        # If the fault is not the file's, writing it meets that fault again.
        if not update:
            raise
    else:
        return False
    _write(path, actual, *settings[:2], allow_nonfinite=allow_nonfinite)
    assert_as_set(actual, path, *settings)
    return True
