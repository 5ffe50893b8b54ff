"""SIGINT, SIGTERM and SIGHUP as the cancellation of the command. Only our own process installs this."""

import signal
from types import FrameType

from tensorcli.core import interrupts
from tensorcli.core.interrupts import Cancellation, Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def install(cancellation: Cancellation) -> None:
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
