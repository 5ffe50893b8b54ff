"""Preparing our own process: signals cancel the command, and the standard streams are safe to use."""

import io
import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import FrameType
from typing import Any

from tensorcli.core import interrupts
from tensorcli.core.interrupts import Cancellation, Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def install_signal_handlers(cancellation: Cancellation) -> None:
    def handle(number: int, _frame: FrameType | None) -> None:
        # Only the first signal raises: a second one would cut the clean-up short. If h5py's weak-reference
        # callbacks swallow the exception, the next checkpoint raises it again.
        is_first = not cancellation.signal
        cancellation.cancel(number)
        if is_first and not interrupts.is_deferred():
            raise Interrupted(number)

    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handle)


def import_only(name: str) -> None:
    """Import one module of a package, and leave the package's `__init__` until a name of that is used."""
    spec = find_spec(name.partition(".")[0])
    if spec is None or (loader := spec.loader) is None or spec.name in sys.modules:
        return
    package = sys.modules[spec.name] = module_from_spec(spec)
    import_module(name)

    def after_loading(attribute: str) -> Any:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = after_loading


STDOUT_NAME = "stdout"


class _Stdout(io.FileIO):
    """Stdout, with errors that name it. It waits if the parent process made the pipe non-blocking."""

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


def install_streams() -> None:
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # If descriptor 1 stayed closed, a tensor file could get it. Read-only, it still makes every write
            # fail.
            os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    # Always buffered: under PYTHONUNBUFFERED, a write that a full disk cuts short would raise nothing.
    buffer = io.BufferedWriter(_Stdout(1, "w", closefd=False))
    sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, "backslashreplace")
