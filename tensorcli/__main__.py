"""The entry point. It prepares the process before anything slow is imported."""

import gc
import os
import sys
from contextlib import suppress

from tensorcli.cli import stdio
from tensorcli.core import interrupts


def run() -> None:
    # Our own threads fill the cores. BLAS's would be slow to start, and make sums depend on their number.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    # Imports make many objects and no garbage.
    gc.set_threshold(200_000)
    try:
        interrupts.install()
        stdio.install()
        from tensorcli.cli.app import main

        status = main(sys.argv[1:])
    except BaseException:
        if not interrupts.received():
            raise
        status = 128 + interrupts.received()
    interrupts.finish_clean_up()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, interrupts.Interrupted):
            # After a signal, a reader that has stalled must not hold the exit up.
            if not interrupts.received():
                stream.flush()
    # Everything is closed by now, and tearing the interpreter down takes longer than a small job.
    os._exit(status)


if __name__ == "__main__":
    run()
