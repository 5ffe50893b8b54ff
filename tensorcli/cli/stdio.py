"""The process's standard streams, made safe against the states that a parent can leave them in."""

import io
import os
import sys
from typing import Any

STDOUT_NAME = "stdout"


class _Stdout(io.FileIO):
    """Its errors say that they are stdout's, and it waits where the parent made the pipe non-blocking."""

    def write(self, data: Any) -> int:
        try:
            count: int | None = super().write(data)
        except OSError as error:
            error.filename = STDOUT_NAME
            raise
        if count is None:
            import select

            select.select([], [self], [])
        return count or 0


def install() -> None:
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # Left closed, its number would go to a tensor file. Like this, every write still fails.
            os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    # Always buffered: under PYTHONUNBUFFERED, a write that a full disk cuts short would raise nothing.
    buffer = io.BufferedWriter(_Stdout(1, "w", closefd=False))
    sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, "backslashreplace")
