"""The groups of options that every command on tensors has."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, cast

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, argument, choice, flag, option
from tensorcli.cli.invocation import Invocation
from tensorcli.core.dtypes import NUMBER_NAMES, parse_dtype
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import Geometry, RegionName
from tensorcli.core.layout import Layout
from tensorcli.core.quantization import Quantization
from tensorcli.engines.registry import ENGINE_NAMES, EngineOptions
from tensorcli.formats.base import ReadOptions
from tensorcli.ops.context import RunSettings
from tensorcli.ops.select.reading import Description, Reading
from tensorcli.ops.select.workspace import Workspace
from tensorcli.render.terminal import ColorMode

# Typer takes a list as "may be repeated", and reads each item with the option's own reader.
Repeated = list[str] | None
Exclude = Annotated[
    Repeated, option("--exclude", metavar="PATTERN", help="Leave out the names that match. May be repeated.")
]
OneTensor = Annotated[str, argument("ADDRESS", "One tensor: FILE[:NAME][[INDEX]], or - for a .npy stream.")]
REGIONS = ("valid", "no-padding", "full", "padding")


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


def _describing(name: str, read: Any, metavar: str, help: str, suggest: Sequence[str] = ()) -> Any:
    return option(name, read=values.numbered(read), metavar=metavar, help=help, suggest=suggest)


def _reading(
    region: Annotated[
        str | None,
        choice(
            "--region",
            "--mode",
            among=REGIONS,
            aliases={"valid-region": "valid", "nopadding": "no-padding"},
            help="What to read; valid by default. padding is for print and check.",
        ),
    ] = None,
    padding: Annotated[
        Repeated,
        _describing(
            "--padding",
            values.padding,
            "T,R,B,L",
            "The elements round every 2-D slice that are padding. N is all sides, V,H two pairs.",
        ),
    ] = None,
    valid: Annotated[
        Repeated,
        _describing(
            "--valid",
            values.ranges,
            "RANGES",
            "The meaningful box, such as 1:3,0:4, from the first unpadded element.",
        ),
    ] = None,
    channels: Annotated[
        Repeated,
        _describing("--channels", values.positive, "N", "The last axis holds N interleaved channels."),
    ] = None,
    fixed_point: Annotated[
        Repeated, _describing("--fixed-point", values.integer, "P", "real = stored / 2^P")
    ] = None,
    scale: Annotated[Repeated, _describing("--scale", values.scale, "S", "real = (stored - Z) * S")] = None,
    zero_point: Annotated[
        Repeated, _describing("--zero-point", values.integer, "Z", "The stored value of zero.")
    ] = None,
    stored: Annotated[
        bool, flag("--stored", help="Use a quantized tensor's integers, not its real values.")
    ] = False,
    decode: Annotated[
        bool, flag("--decode", help="Apply _FillValue, _Unsigned, scale_factor and add_offset.")
    ] = False,
    view: Annotated[
        Repeated,
        _describing(
            "--view",
            parse_dtype,
            "DTYPE",
            "Read the stored bits as another type of the same size.",
            NUMBER_NAMES,
        ),
    ] = None,
    field: Annotated[Repeated, _describing("--field", str, "NAME", "Read one field of records.")] = None,
) -> Reading:
    typed: dict[str, Any] = dict(
        zip(
            (*Geometry._fields, *Quantization._fields, "view", "field"),
            (padding, valid, channels, fixed_point, scale, zero_point, view, field),
            strict=True,
        )
    )
    parts: dict[int | None, dict[str, Any]] = {None: {}}
    for key, given in typed.items():
        for number, value in given or ():
            if parts.setdefault(number, {}).setdefault(key, value) != value:
                raise TensorError(
                    f"--{key.replace('_', '-')} is given twice",
                    "Give each to one address with a prefix: 1=..., 2=...",
                )

    def description(own: dict[str, Any]) -> Description:
        return Description(Layout.from_parts(own), own.get("view"), own.get("field"))

    numbered = {number: description(own) for number, own in parts.items() if number is not None}
    everywhere = description(parts[None])._replace(
        region=cast(RegionName | None, region), stored=stored, decode=decode
    )
    return Reading(everywhere, numbered)


def _files(
    no_lock: Annotated[
        bool, flag("--no-lock", help="Read an HDF5 file that its writer has locked. It may be inconsistent.")
    ] = False,
    raw_dtype: Annotated[Any, dtype_option("--raw-dtype", "The type in a file with no header.")] = None,
    raw_shape: Annotated[
        Any,
        option(
            "--raw-shape", read=values.open_shape, metavar="SHAPE", help="Its shape; one -1 is worked out."
        ),
    ] = None,
    raw_offset: Annotated[
        int, option("--raw-offset", read=values.size, metavar="BYTES", help="Where its data starts.")
    ] = 0,
) -> ReadOptions:
    return ReadOptions(not no_lock, no_lock, raw_dtype, raw_shape, raw_offset)


class Setup(NamedTuple):
    call: Invocation
    reading: Reading
    files: ReadOptions
    settings: RunSettings

    def start(self, addresses: int, exclude: Repeated = None, *, takes_border: bool = False) -> Workspace:
        """Check the options against the number of addresses, and start the engine."""
        if (highest := max(self.reading.numbered, default=0)) >= addresses:
            raise TensorError(
                f"an option is for address {highest + 1}, and there are only {addresses}",
                "N= counts the addresses from 1.",
            )
        if self.reading.everywhere.region == "padding" and not takes_border:
            raise TensorError(
                "--region padding is only for print and check", "Use valid, no-padding or full."
            )
        reading = self.reading._replace(exclude=exclude or ())
        return self.call.enter_context(self.call.start(self.settings).workspace(reading, self.files))


def _setup(
    call: Invocation,
    reading: Annotated[
        Reading, OptionGroup(_reading, "Describing the inputs (N=VALUE is for the Nth address alone)")
    ],
    files: Annotated[ReadOptions, OptionGroup(_files, "Reading files")],
    settings: RunOptions,
    general: General,
) -> Setup:
    return Setup(call, reading, files, settings)


Common = Annotated[Setup, OptionGroup(_setup, "")]
