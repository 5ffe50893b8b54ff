"""Golden files: what each is called, comparing with one, and writing it."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorcli.api.functions import Tensors, assert_close
from tensorcli.api.jobs import address_for, job
from tensorcli.cli.keywords import comparison_settings
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.formats.base import WriteOptions
from tensorcli.ops.compare.pairs import lined_up
from tensorcli.ops.write.destination import Planned, Writing, destination

_LONGEST_STEM = 120
_UPDATE = "If these values are right, run pytest with --update-tensor-goldens."


def golden_path(test_file: Path, test: str, part: str | None) -> Path:
    """`test` has its classes and parameters: "TestConv.test_pad[2-same]". `part` tells its files apart.

    A name that any file system might refuse, or take for another, is cleaned and gets a digest.
    """
    function, _, parameters = test.partition("[")
    words = [f"{test_file.stem}.{function}", parameters.removesuffix("]"), part or ""]
    clean = [re.sub(r"[^A-Za-z0-9_.-]+", "_", word) for word in words]
    stem = clean[0] + f"-{clean[1]}" * bool(parameters) + f"+{clean[2]}" * bool(part)
    # Some file systems ignore case, which is often all that parts two parameters.
    if clean != words or "".join(words[1:]) != "".join(words[1:]).lower() or len(stem) > _LONGEST_STEM:
        digest = hashlib.sha256(ascii(words).encode()).hexdigest()[:10]
        stem = f"{stem[:_LONGEST_STEM]}+{digest}"
    return test_file.with_name(f"{stem}.h5")


def _write(path: Path, actual: Tensors, options: Mapping[str, Any]) -> None:
    """The values as they are compared. HDF5 holds every type that an array can have."""
    own = {key: value for key, value in options.items() if key not in ("equal_nan", "hints")}
    (settings, comparing), writing = comparison_settings(own), Writing(WriteOptions(overwrite=True))
    with job(settings, 2) as work:
        address = address_for(work, 0, "<actual>", actual)
        with destination(work, str(path), writing, [address]) as target:
            planned = []
            for each in work.select(address).with_hard_links_followed().tensors():
                source = work.open(each)
                values = lined_up(work.engine, source, source.values(), comparing.linings[0]).values
                planned.append(
                    Planned(writing.spec(each.relative_name, values, Layout()), values, source.address)
                )
            target.write(planned)


def check_golden(path: Path, actual: Tensors, options: Mapping[str, Any], *, update: bool) -> bool:
    """Whether the file was written, which with `update` it is if it is missing or the values fail."""
    __tracebackhide__ = True
    try:
        if not path.exists():
            raise AssertionError(f"there is no golden file {path}")
        assert_close(actual, path, **options)
    except AssertionError as failure:
        if not update:
            raise AssertionError(f"{failure}\n{_UPDATE}") from None
    except TensorError:
        # If the fault is not the file's, writing it meets that fault again.
        if not update:
            raise
    else:
        return False
    _write(path, actual, options)
    assert_close(actual, path, **options)
    return True
