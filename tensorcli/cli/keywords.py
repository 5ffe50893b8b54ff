"""Python's keyword arguments, read as the options of the same names, so that both mean the same."""

import os
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from tensorcli.cli import values
from tensorcli.cli.declare import Command, OptionGroup, Repeated, build_command, option
from tensorcli.cli.options.common import EXCLUDE
from tensorcli.cli.options.comparing import ComparingOptions
from tensorcli.cli.options.describing import ReadingOptions
from tensorcli.core.dtypes import dtype_text
from tensorcli.core.errors import TensorError
from tensorcli.ops.compare.pairs import DiffOptions
from tensorcli.ops.context import RunSettings
from tensorcli.ops.select.reading import ReadSettings


class JobSettings(NamedTuple):
    run: RunSettings
    reading: ReadSettings


def _job(
    reading: ReadingOptions,
    exclude: Repeated = EXCLUDE,
    threads: int | None = option("N", "", values.positive),
    memory: int | None = option("SIZE", "", values.budget),
) -> JobSettings:
    if reading.everywhere.region == "padding":
        raise TensorError("the region padding is only for print and check", "Use valid, no-padding or full.")
    return JobSettings(RunSettings(threads=threads, memory=memory), reading._replace(exclude=exclude or ()))


def _comparison(
    job: Annotated[JobSettings, OptionGroup(_job, "")], options: ComparingOptions
) -> tuple[JobSettings, DiffOptions]:
    return job, options


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or "()"
    if isinstance(value, np.dtype | type):
        return dtype_text(np.dtype(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _selection(flag: str, wanted: Any) -> str:
    """A selection in xarray's style: a value, or a slice of coordinates or of positions."""
    if not isinstance(wanted, slice):
        return str(wanted)
    ends = ["" if end is None else str(end) for end in (wanted.start, wanted.stop, wanted.step)]
    if flag == "--sel" and wanted.step is not None:
        raise TensorError("a range of coordinates has no step", "Take every so many with isel.")
    return "..".join(ends[:2]) if flag == "--sel" else ":".join(ends)


def _words(flag: str, value: Any) -> Iterator[str]:
    if isinstance(value, bool | np.bool_):
        if value:
            yield flag
    elif isinstance(value, Set):
        yield from _words(flag, sorted(value, key=str))
    elif isinstance(value, Mapping):
        yield from (f"{flag}={axis}={_selection(flag, wanted)}" for axis, wanted in value.items())
    elif (
        isinstance(value, list | tuple)
        and value
        and all(isinstance(item, str) and (flag != "--transpose" or "=" in item) for item in value)
    ):
        yield from (f"{flag}={item}" for item in value)
    elif value is not None and not (isinstance(value, list) and not value):
        yield f"{flag}={_text(value)}"


@cache
def _command(function: Callable[..., Any]) -> Command:
    return build_command("python", function, ())


def _read(function: Callable[..., Any], keywords: Mapping[str, Any]) -> Any:
    command = _command(function)
    known = {flag for parameter in command.params for flag in parameter.opts}
    words: list[str] = []
    for key, value in keywords.items():
        if (flag := f"--{key.replace('_', '-')}") not in known:
            raise TensorError(
                f"there is no option '{key}'", "They are named as on the command line, with _ for -."
            )
        words += _words(flag, value)
    try:
        with command.make_context("python", words, obj=SimpleNamespace()) as context:
            return command.invoke(context)
    except typer.TyperException as error:
        raise TensorError(error.format_message().rstrip(".")) from None


def job_settings(keywords: Mapping[str, Any]) -> JobSettings:
    settings: JobSettings = _read(_job, keywords)
    return settings


def comparison_settings(keywords: Mapping[str, Any]) -> tuple[JobSettings, DiffOptions]:
    settings: tuple[JobSettings, DiffOptions] = _read(_comparison, keywords)
    return settings
