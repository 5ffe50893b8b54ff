"""Choosing an engine. Each engine's module has `start` and `describe`, and is imported only when used.

Both functions raise a TensorError with the cause if the engine cannot run.
"""

from importlib import import_module
from typing import NamedTuple

from tensorcli.core.errors import TensorError
from tensorcli.core.resources import Resources
from tensorcli.engines.base import Engine, Progress

ENGINE_NAMES = ("cpu", "gpu", "dask")


class EngineOptions(NamedTuple):
    # One of ENGINE_NAMES, or "auto".
    name: str = "cpu"
    device: int = 0
    scheduler: str | None = None


class EngineStatus(NamedTuple):
    name: str
    available: bool
    detail: str


def start_engine(options: EngineOptions, resources: Resources, progress: Progress) -> Engine:
    if options.name == "auto":
        try:
            return start_engine(options._replace(name="gpu"), resources, progress)
        except TensorError:
            options = options._replace(name="cpu")
    engine: Engine = import_module(f"tensorcli.engines.{options.name}").start(options, resources, progress)
    return engine


def engine_status(name: str, options: EngineOptions, resources: Resources) -> EngineStatus:
    try:
        return EngineStatus(
            name, True, import_module(f"tensorcli.engines.{name}").describe(options, resources)
        )
    except TensorError as error:
        return EngineStatus(name, False, str(error))
