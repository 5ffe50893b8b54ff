"""The groups of options that every command on tensors has."""

from typing import Annotated, Any, NamedTuple

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, Repeated, argument, choice, flag, option
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.describing import ReadingOptions
from tensorcli.core.dtypes import NUMBER_NAMES, parse_dtype
from tensorcli.core.errors import TensorError
from tensorcli.core.scaling import Scaling
from tensorcli.engines.registry import ENGINE_NAMES, EngineOptions
from tensorcli.formats.base import ReadOptions
from tensorcli.ops.context import RunSettings
from tensorcli.ops.select.reading import ReadSettings
from tensorcli.ops.workspace import Workspace
from tensorcli.render.terminal import ColorMode

EXCLUDE = option("PATTERN", "Leave out the names that match. May be repeated.")
ONLY_COMMON = flag("Take only the names that every input has.")
BY_POSITION = flag("Pair values by position, ignoring axis names and coordinates.")
TENSORS = argument("ADDRESS", "A tensor; or a file, group or pattern, taken name by name.")
ONE_TENSOR = argument("ADDRESS", "One tensor: FILE[:NAME][[INDEX]], or - for a .npy stream.")


def dtype_option(help: str, **more: Any) -> Any:
    return option("DTYPE", help, parse_dtype, suggest=NUMBER_NAMES, **more)


def _general(
    call: Invocation,
    json: bool = flag("Print one strict JSON object."),
    color: ColorMode = choice(
        ("auto", "always", "never"), "Colour; auto is on a terminal, unless NO_COLOR is set.", default="auto"
    ),
    debug: bool = flag("Show the traceback of an error."),
) -> None:
    call.json = json
    call.terminal.color = color


General = Annotated[None, OptionGroup(_general, "General")]


def _run_settings(
    call: Invocation,
    engine: str | None = choice(
        (*ENGINE_NAMES, "auto"),
        "Where to compute; cpu by default. auto takes a GPU if one works.",
        envvar="TENSORCLI_ENGINE",
    ),
    device: int = option(
        "N", "The CUDA device; 0 by default.", values.count, default=0, envvar="TENSORCLI_DEVICE"
    ),
    scheduler: str | None = option(
        "ADDRESS",
        "A Dask cluster that shares the file system; implies --engine dask.",
        envvar="TENSORCLI_SCHEDULER",
    ),
    threads: int | None = option(
        "N",
        "By default one for each usable CPU. Results never depend on it.",
        values.positive,
        envvar="TENSORCLI_THREADS",
    ),
    memory: int | None = option(
        "SIZE",
        "The memory budget, such as 512M; by default half of what is available.",
        values.budget,
        envvar="TENSORCLI_MEMORY",
    ),
    scratch: str | None = option(
        "DIR",
        "Where sorts and pipes spill; by default the temporary folder.",
        values.folder,
        envvar="TENSORCLI_SCRATCH",
    ),
) -> RunSettings:
    if scheduler and engine not in (None, "dask") and call.was_typed("engine") == call.was_typed("scheduler"):
        raise TensorError(f"--scheduler is for the dask engine, not {engine}", "Leave one of them out.")
    if scheduler and not call.was_typed("engine"):
        engine = "dask"
    return RunSettings(EngineOptions(engine or "cpu", device, scheduler), threads, memory, scratch)


RunOptions = Annotated[RunSettings, OptionGroup(_run_settings, "Engine and resources")]


def _files(
    no_lock: bool = flag("Read a file that its writer has locked or is changing. It may be inconsistent."),
) -> ReadOptions:
    return ReadOptions(lock=not no_lock, while_written=no_lock)


class Setup(NamedTuple):
    call: Invocation
    reading: ReadSettings
    files: ReadOptions
    settings: RunSettings

    def start(
        self,
        addresses: int,
        exclude: Repeated = None,
        *,
        takes_border: bool = False,
        has_scales: bool = False,
    ) -> Workspace:
        """Check the options against the number of addresses, and start the engine."""
        reading = self.checked(addresses, exclude, takes_border=takes_border, has_scales=has_scales)
        return self.call.enter_context(self.call.start(self.settings).workspace(reading, self.files))

    def checked(
        self, addresses: int, exclude: Repeated, *, takes_border: bool = False, has_scales: bool = False
    ) -> ReadSettings:
        if (highest := max(self.reading.numbered, default=0)) >= addresses:
            raise TensorError(
                f"an option is for address {highest + 1}, and there are only {addresses}",
                "N= counts the addresses from 1.",
            )
        if self.reading.everywhere.region == "padding" and not takes_border:
            raise TensorError(
                "--region padding is only for print and check", "Use valid, no-padding or full."
            )
        described = (self.reading.everywhere, *self.reading.numbered.values())
        if not (has_scales or any(each.scaling or each.stored for each in described)) and any(
            each.scale_coverage != Scaling() for each in described
        ):
            raise TensorError(
                "--scale-axis and --scale-block are for scales that are a tensor", "Give --scale an address."
            )
        return self.reading._replace(exclude=exclude or ())


def _setup(
    call: Invocation,
    reading: ReadingOptions,
    files: Annotated[ReadOptions, OptionGroup(_files, "Reading files")],
    settings: RunOptions,
    general: General,
) -> Setup:
    return Setup(call, reading, files, settings)


Common = Annotated[Setup, OptionGroup(_setup, "")]
