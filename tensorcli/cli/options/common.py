"""The groups of options that every command on tensors has."""

from typing import Annotated, Any, NamedTuple, cast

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
from tensorcli.ops.select.reading import Reading
from tensorcli.ops.select.workspace import Workspace
from tensorcli.render.terminal import ColorMode

Exclude = Annotated[
    Repeated, option("--exclude", metavar="PATTERN", help="Leave out the names that match. May be repeated.")
]
OnlyCommon = Annotated[bool, flag("--common", help="Take only the names that every input has.")]
Tensors = Annotated[str, argument("ADDRESS", "A tensor; or a file, group or pattern, taken name by name.")]
OneTensor = Annotated[str, argument("ADDRESS", "One tensor: FILE[:NAME][[INDEX]], or - for a .npy stream.")]


def dtype_option(name: str, help: str) -> Any:
    return option(name, read=parse_dtype, metavar="DTYPE", help=help, suggest=NUMBER_NAMES)


def _general(
    call: Invocation,
    json: Annotated[bool, flag("--json", help="Print one strict JSON object.")] = False,
    color: Annotated[
        str,
        choice(
            "--color",
            among=("auto", "always", "never"),
            help="Colour; auto is on a terminal, unless NO_COLOR is set.",
        ),
    ] = "auto",
    debug: Annotated[bool, flag("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    call.json = json
    call.terminal.color = cast(ColorMode, color)


General = Annotated[None, OptionGroup(_general, "General")]


def _run_settings(
    call: Invocation,
    engine: Annotated[
        str | None,
        choice(
            "--engine",
            among=(*ENGINE_NAMES, "auto"),
            envvar="TENSORCLI_ENGINE",
            help="Where to compute; cpu by default. auto takes a GPU if one works.",
        ),
    ] = None,
    device: Annotated[
        int,
        option(
            "--device",
            read=values.count,
            metavar="N",
            envvar="TENSORCLI_DEVICE",
            help="The CUDA device; 0 by default.",
        ),
    ] = 0,
    scheduler: Annotated[
        str | None,
        option(
            "--scheduler",
            metavar="ADDRESS",
            envvar="TENSORCLI_SCHEDULER",
            help="A Dask cluster that shares the file system; implies --engine dask.",
        ),
    ] = None,
    threads: Annotated[
        int | None,
        option(
            "--threads",
            read=values.positive,
            metavar="N",
            envvar="TENSORCLI_THREADS",
            help="By default one for each usable CPU. Results never depend on it.",
        ),
    ] = None,
    memory: Annotated[
        int | None,
        option(
            "--memory",
            read=values.budget,
            metavar="SIZE",
            envvar="TENSORCLI_MEMORY",
            help="The memory budget, such as 512M; by default half of what is available.",
        ),
    ] = None,
    scratch: Annotated[
        str | None,
        option(
            "--scratch",
            read=values.folder,
            metavar="DIR",
            envvar="TENSORCLI_SCRATCH",
            help="Where sorts and pipes spill; by default the temporary folder.",
        ),
    ] = None,
) -> RunSettings:
    if scheduler and engine not in (None, "dask") and call.was_typed("engine") == call.was_typed("scheduler"):
        raise TensorError(f"--scheduler is for the dask engine, not {engine}", "Leave one of them out.")
    if scheduler and not call.was_typed("engine"):
        engine = "dask"
    return RunSettings(EngineOptions(engine or "cpu", device, scheduler), threads, memory, scratch)


RunOptions = Annotated[RunSettings, OptionGroup(_run_settings, "Engine and resources")]


def _files(
    no_lock: Annotated[
        bool,
        flag(
            "--no-lock", help="Read a file that its writer has locked or is changing. It may be inconsistent."
        ),
    ] = False,
) -> ReadOptions:
    return ReadOptions(lock=not no_lock, while_written=no_lock)


class Setup(NamedTuple):
    call: Invocation
    reading: Reading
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
    ) -> Reading:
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
