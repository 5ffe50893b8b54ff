"""The options that describe inputs. Most take `N=` before the value, for one address alone."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, Repeated, choice, flag, option
from tensorcli.core.dtypes import NUMBER_NAMES, RAW_NAMES, parse_dtype
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import Geometry, RegionName
from tensorcli.core.layout import Layout
from tensorcli.core.quantization import Quantization
from tensorcli.core.scaling import Scaling
from tensorcli.formats.base import RawOptions
from tensorcli.ops.select.reading import InputOptions, ReadSettings

REGIONS = ("valid", "no-padding", "full", "padding")


def _describing(metavar: str, help: str, read: Any, suggest: Sequence[str] = ()) -> Any:
    return option(metavar, help, values.numbered(read), suggest=suggest)


def _raw(
    raw_dtype: Repeated = _describing(
        "DTYPE", "The type in a file with no header.", partial(parse_dtype, among=RAW_NAMES), RAW_NAMES
    ),
    raw_shape: Repeated = _describing("SHAPE", "Its shape; one -1 is worked out.", values.open_shape),
    raw_offset: Repeated = _describing("BYTES", "Where its data starts.", values.size),
    raw_length: Repeated = _describing(
        "BYTES", "How long its data is; what follows is ignored.", values.size
    ),
) -> dict[int | None, dict[str, Any]]:
    parts: dict[int | None, dict[str, Any]] = {None: {}}
    typed = {"dtype": raw_dtype, "shape": raw_shape, "offset": raw_offset, "length": raw_length}
    for key, given in typed.items():
        for number, value in given or ():
            # Unlike the other describing options, a later one replaces an earlier one.
            parts.setdefault(number, {})[key] = value
    return parts


def _text(
    header: bool = flag("The first row names the columns, even if it holds numbers."),
    no_header: bool = flag("No row names the columns."),
    decimal: str | None = choice(("point", "comma"), "The decimal mark; the other may separate thousands."),
    date_order: str | None = choice(("dmy", "mdy"), "How to read a date such as 01/02/2024."),
    empty_rows: str | None = choice(("missing", "skip"), "Whether an empty row holds missing values."),
) -> dict[str, Any]:
    if header and no_header:
        raise TensorError("--header and --no-header are opposites", "Give one of them.")
    has_header = header if header or no_header else None
    return {"header": has_header, "decimal": decimal, "date_order": date_order, "empty_rows": empty_rows}


def _scaling(named: dict[str, Any]) -> Scaling | None:
    scaling = Scaling._make(map(named.get, ("scale", "zero_point", "scale_axis", "scale_block")))
    if scaling.axis is not None and scaling.block is not None:
        raise TensorError("--scale-axis and --scale-block exclude each other", "Give one of them.")
    if not scaling.has_tensors:
        return None
    if "fixed_point" in named:
        raise TensorError("a fixed point cannot go with a scale or a zero point", "Give one encoding.")
    return scaling


def _reading(
    raw: Annotated[dict[int | None, dict[str, Any]], OptionGroup(_raw, "Raw files (these take N= too)")],
    text: Annotated[dict[str, Any], OptionGroup(_text, "Tables and text")],
    region: RegionName | None = choice(
        REGIONS,
        "What to read; valid by default. padding is for print and check.",
        names=("--region", "--mode"),
        aliases={"valid-region": "valid", "nopadding": "no-padding"},
    ),
    padding: Repeated = _describing(
        "T,R,B,L",
        "The elements round every 2-D slice that are padding. N is all sides, V,H two pairs.",
        values.padding,
    ),
    valid: Repeated = _describing(
        "RANGES", "The meaningful box, such as 1:3,0:4, from the first unpadded element.", values.ranges
    ),
    channels: Repeated = _describing("N", "The last axis holds N interleaved channels.", values.positive),
    fixed_point: Repeated = _describing("P", "real = stored / 2^P", values.integer),
    scale: Repeated = _describing(
        "S",
        "real = (stored - Z) * S. A number, an address, or each tensor's companion: '{name}_scale'.",
        values.number_or_address(values.scale),
    ),
    zero_point: Repeated = _describing(
        "Z", "The stored value of zero: a number or an address.", values.number_or_address(values.integer)
    ),
    scale_axis: Repeated = _describing("AXIS", "The scales lie along this axis.", values.axis),
    scale_block: Repeated = _describing("SHAPE", "Each scale covers a block of this shape.", values.chunks),
    stored: bool = flag("Use the stored numbers, not the real values that they stand for."),
    decode: bool = flag("Write real values, even where the encoding could be kept."),
    sel: Repeated = _describing(
        "AXIS=VALUE",
        "Select by coordinate: lat=-30..30, lat=48.5 or time=2020-03. May be repeated.",
        partial(values.cut, is_by_coordinate=True),
    ),
    isel: Repeated = _describing(
        "AXIS=INDEX",
        "Select by position, after --sel: time=0:5. May be repeated.",
        partial(values.cut, is_by_coordinate=False),
    ),
    view: Repeated = _describing(
        "DTYPE", "Read the stored bits as another type of the same size.", parse_dtype, NUMBER_NAMES
    ),
    field: Repeated = _describing("NAME", "Read one field of records.", str),
    rename: Repeated = _describing(
        "RULE", r"Change names as sed would: 's/^module\.//', or @FILE. May be repeated.", values.rename_rules
    ),
) -> ReadSettings:
    typed: dict[str, Any] = dict(
        zip(
            (*Geometry._fields, *Quantization._fields, "scale_axis", "scale_block", "view", "field"),
            (padding, valid, channels, fixed_point, scale, zero_point, scale_axis, scale_block, view, field),
            strict=True,
        )
    )
    if stored and decode:
        raise TensorError("--stored and --decode are opposites", "Give one of them.")
    parts: dict[int | None, dict[str, Any]] = {None: {}}
    for key, given in typed.items():
        for number, value in given or ():
            if parts.setdefault(number, {}).setdefault(key, value) != value:
                raise TensorError(
                    f"--{key.replace('_', '-')} is given twice",
                    "Give each to one address with a prefix: 1=..., 2=...",
                )

    renames, cuts = rename or [], [*(sel or ()), *(isel or ())]

    def description(*numbers: int | None) -> InputOptions:
        """From the options for these numbers, of which a later one overrides an earlier."""
        layout = Layout()
        named: dict[str, Any] = {}
        raw_parts: dict[str, Any] = {}
        for number in numbers:
            own = parts.get(number, {})
            numbers_only = {key: value for key, value in own.items() if not isinstance(value, str)}
            layout = layout.overridden_by(Layout.from_parts(numbers_only))
            named |= own
            raw_parts |= raw.get(number, {})
        scaling = _scaling(named)
        return InputOptions(
            Layout(layout.geometry) if scaling else layout,
            named.get("view"),
            named.get("field"),
            region,
            stored,
            decode,
            RawOptions(**raw_parts, **text),
            renames=tuple(rule for number, rules in renames if number in numbers for rule in rules),
            scaling=None if stored else scaling,
            scale_coverage=Scaling(axis=named.get("scale_axis"), block=named.get("scale_block")),
            cuts=tuple(cut for number, cut in cuts if number in numbers),
        )

    mentioned = {*parts, *raw, *(number for number, _ in (*renames, *cuts))}
    numbers = [number for number in mentioned if number is not None]
    return ReadSettings(
        description(None),
        own={number: description(number) for number in numbers},
        numbered={number: description(None, number) for number in numbers},
    )


ReadingOptions = Annotated[
    ReadSettings, OptionGroup(_reading, "Describing the inputs (N=VALUE is for the Nth address alone)")
]
