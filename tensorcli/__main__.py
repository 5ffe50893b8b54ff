"""The entry point. It prepares the process before anything slow is imported."""

import gc
import os
import sys
import warnings
from contextlib import suppress

from tensorcli.cli import process
from tensorcli.core import cpu_features, interrupts


def _suit_numpy_to_the_processor() -> None:
    if not (settings := cpu_features.numpy_settings()):
        return
    os.environ.update(settings)
    try:
        import numpy  # noqa: F401
    except RuntimeError:
        # A NumPy that was compiled for this very processor cannot do without its features, nor load twice.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, cpu_features.DISABLED_FEATURES: ""})


def run() -> None:
    # Our own threads fill the cores. BLAS's would be slow to start, and make sums depend on their number.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    # Imports, and the descriptions of thousands of tensors, make many objects and no garbage.
    gc.set_threshold(600_000)
    # Libraries address their warnings to programmers. What a user should know becomes a note.
    warnings.simplefilter("ignore")
    cancellation = interrupts.Cancellation()
    try:
        process.install_signal_handlers(cancellation)
        _suit_numpy_to_the_processor()
        process.install_streams()
        # Commands are built from the classes in there. The rest of Typer would add a tenth to a quick job.
        process.import_only("typer.core")
        from tensorcli.cli.app import main

        status = main(sys.argv[1:], cancellation)
    except BaseException:
        if not cancellation.signal:
            raise
        status = 128 + cancellation.signal
    with interrupts.deferred():
        cancellation.finish_clean_up()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                # After a signal, a reader that has stalled must not hold the exit up.
                if not cancellation.signal:
                    stream.flush()
        # Everything is closed by now, and tearing the interpreter down takes longer than a small job.
        os._exit(status)


if __name__ == "__main__":
    run()
