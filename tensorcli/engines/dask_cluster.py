"""Starting a Dask cluster on loopback, or joining a running one and checking its workers."""

import asyncio
import logging
import os
import pkgutil
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

import numpy as np

from tensorcli import __version__
from tensorcli.core import cpu_features, interrupts
from tensorcli.core.errors import TensorError, missing_extra
from tensorcli.core.resources import Resources
from tensorcli.engines.dask_worker import version_error

# How long a scheduler may take to answer, or be without workers.
PATIENCE_SECONDS = 5.0
# How long a cancelled run waits for a task, a worker or a scheduler that may never answer.
GRACE_SECONDS = 1.0

_BEFORE_SPAWNING = "distributed.nanny.pre-spawn-environ"
_LOCAL_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


def import_distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("the Dask engine", "dask") from error
    return distributed


@contextmanager
def quiet() -> Iterator[None]:
    """Silence Dask's logs and warnings. It recovers from those problems, and real failures become errors."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(distributed|dask|tornado)\b")
            yield
    finally:
        logging.disable(before)


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """Threads and processes started here never see Ctrl-C, so that this process stops them in order."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        # Starting the tracker unblocks SIGINT, so that must be over with first.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _worker_settings() -> dict[str, str]:
    settings = cpu_features.numpy_settings()
    required = np.show_config(mode="dicts")["SIMD Extensions"]["baseline"]
    return {} if set(settings.get(cpu_features.DISABLED_FEATURES, "").split()) & set(required) else settings


def _restore_environment(before: dict[str, str | None]) -> None:
    """Undo the environment variables that Dask set for its workers. This process may be another program's."""
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


async def _close_workers(cluster: Any) -> None:
    """Close the workers, and kill any that is slow. The cluster's own `close` would wait far longer."""
    nannies = cluster.workers.values()
    await asyncio.gather(*(nanny.close(timeout=GRACE_SECONDS) for nanny in nannies), return_exceptions=True)


def _leave(client: Any) -> None:
    """Close the client. A scheduler that does not answer drops its tasks when the connection ends."""
    # An abandoned request fails as the client closes, which asyncio would report whenever it is collected.
    client.loop.asyncio_loop.set_exception_handler(lambda loop, context: None)
    with suppress(OSError):
        client.close(timeout=GRACE_SECONDS)


def start_local(resources: Resources, cleanup: ExitStack) -> Any:
    """The only client of a new cluster that has `resources.threads` threads in all."""
    distributed = import_distributed()
    import dask.config

    try:
        # Dask runs whatever a client sends, and every user of the machine can reach loopback. With this
        # key, which only this process and its workers have, each connection must prove itself by TLS.
        security = distributed.Security.temporary()
    except ImportError as error:
        raise missing_extra("a local Dask cluster", "dask") from error
    folder = resources.scratch.new_path()
    os.mkdir(folder)
    variables = {**dask.config.get(_BEFORE_SPAWNING), **_worker_settings()}
    before = {
        name: os.environ.get(name)
        for name in (*variables, "PYTHONHASHSEED", "__DASK_PARENT_PID", "DASK_PARENT")
    }
    # A worker that is started again sets them again.
    cleanup.callback(_restore_environment, before)
    settings = {**_LOCAL_SETTINGS, "temporary-directory": folder, _BEFORE_SPAWNING: variables}
    cleanup.enter_context(dask.config.set(settings))
    # A process costs a second of start-up and 100 MiB, and NumPy lets a few threads share one well.
    sizes = (4, 3, 2, 1) if resources.threads > 4 else (1,)
    threads = next(size for size in sizes if resources.threads % size == 0)
    with interrupts.deferred(), _ignoring_ctrl_c():
        cluster = distributed.LocalCluster(
            n_workers=resources.threads // threads,
            threads_per_worker=threads,
            host="127.0.0.1",
            security=security,
            # Dask always opens an HTTP port. These serve nothing.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
            # The tasks keep within the budget, so Dask need not spill or kill.
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        _restore_environment(before)
        cleanup.callback(cluster.close)
        cleanup.callback(cluster.sync, _close_workers, cluster)
        client = distributed.Client(cluster, set_as_default=False)
        cleanup.callback(_leave, client)
    interrupts.checkpoint()
    return client


def no_workers(address: str) -> TensorError:
    return TensorError(
        f"the Dask scheduler at {address} has no workers", f"Start some: dask worker {address}"
    )


def join(address: str, cleanup: ExitStack) -> Any:
    """A client of the cluster at `address`, all of whose workers have this tensorcli."""
    distributed = import_distributed()
    try:
        client = distributed.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TensorError(
            f"cannot reach a Dask scheduler at {address}: {error.__cause__ or error}",
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786.",
        ) from error
    cleanup.callback(_leave, client)
    try:
        client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
    except TimeoutError as error:
        raise no_workers(address) from error
    for worker, found in client.run(pkgutil.resolve_name, "tensorcli:__version__", on_error="return").items():
        if isinstance(found, ImportError | AttributeError):
            raise TensorError(
                f"the Dask worker {worker} has no tensorcli ({found})",
                f"Install tensorcli {__version__} on every worker, and restart them.",
            )
        # Any other error is from a worker that has just died, which the scheduler will drop.
        if isinstance(found, str) and found != __version__:
            raise version_error(worker, found, __version__)
    return client
