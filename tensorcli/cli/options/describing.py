"""The options that describe inputs. Most take `N=` before the value, for one address alone."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, cast

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, Repeated, choice, flag, option
from tensorcli.core.axes import Cut
from tensorcli.core.dtypes import NUMBER_NAMES, RAW_NAMES, DType, parse_dtype
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import Geometry, RegionName
from tensorcli.core.layout import Layout
from tensorcli.core.quantization import Quantization
from tensorcli.core.renaming import RenameRule
from tensorcli.core.scaling import Scaling
from tensorcli.formats.base import RawOptions
from tensorcli.ops.select.reading import Description, Reading

REGIONS = ("valid", "no-padding", "full", "padding")


def _describing(name: str, read: Any, metavar: str, help: str, suggest: Sequence[str] = ()) -> Any:
    return option(name, read=values.numbered(read), metavar=metavar, help=help, suggest=suggest)


def _raw_dtype(text: str) -> tuple[DType, str]:
    return parse_dtype(text, RAW_NAMES), text


def _raw(
    raw_dtype: Annotated[
        Repeated,
        _describing("--raw-dtype", _raw_dtype, "DTYPE", "The type in a file with no header.", RAW_NAMES),
    ] = None,
    raw_shape: Annotated[
        Repeated, _describing("--raw-shape", values.open_shape, "SHAPE", "Its shape; one -1 is worked out.")
    ] = None,
    raw_offset: Annotated[
        Repeated, _describing("--raw-offset", values.size, "BYTES", "Where its data starts.")
    ] = None,
    raw_length: Annotated[
        Repeated,
        _describing("--raw-length", values.size, "BYTES", "How long its data is; what follows is ignored."),
    ] = None,
) -> dict[int | None, dict[str, Any]]:
    parts: dict[int | None, dict[str, Any]] = {None: {}}
    for key, given in (
        ("dtype", raw_dtype),
        ("shape", raw_shape),
        ("offset", raw_offset),
        ("length", raw_length),
    ):
        for number, value in cast(list[tuple[int | None, Any]], given or ()):
            # Unlike the other describing options, a later one replaces an earlier one.
            part = parts.setdefault(number, {})
            if key == "dtype":
                part["dtype"], part["dtype_word"] = value
            else:
                part[key] = value
    return parts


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
    scale: Annotated[
        Repeated,
        _describing(
            "--scale",
            values.number_or_address(values.scale),
            "S",
            "real = (stored - Z) * S. A number, an address, or each tensor's companion: '{name}_scale'.",
        ),
    ] = None,
    zero_point: Annotated[
        Repeated,
        _describing(
            "--zero-point",
            values.number_or_address(values.integer),
            "Z",
            "The stored value of zero, likewise.",
        ),
    ] = None,
    scale_axis: Annotated[
        Repeated, _describing("--scale-axis", values.axis, "AXIS", "The scales lie along this axis.")
    ] = None,
    scale_block: Annotated[
        Repeated, _describing("--scale-block", values.chunks, "SHAPE", "Each scale covers such a block.")
    ] = None,
    stored: Annotated[
        bool, flag("--stored", help="Use a quantized tensor's integers, not its real values.")
    ] = False,
    decode: Annotated[
        bool, flag("--decode", help="Unpack netCDF's scaled values, and read its missing ones as NaN.")
    ] = False,
    sel: Annotated[
        Repeated,
        _describing(
            "--sel",
            partial(values.cut, is_by_coordinate=True),
            "AXIS=VALUE",
            "Select by coordinate: lat=-30..30, lat=48.5 or time=2020-03. May be repeated.",
        ),
    ] = None,
    isel: Annotated[
        Repeated,
        _describing(
            "--isel",
            partial(values.cut, is_by_coordinate=False),
            "AXIS=INDEX",
            "Select by position, after --sel: time=0:5. May be repeated.",
        ),
    ] = None,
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
    rename: Annotated[
        Repeated,
        _describing(
            "--rename",
            values.rename_rules,
            "RULE",
            r"Change names as sed would: 's/^module\.//', or @FILE. May be repeated.",
        ),
    ] = None,
) -> Reading:
    typed: dict[str, Any] = dict(
        zip(
            (*Geometry._fields, *Quantization._fields, "scale_axis", "scale_block", "view", "field"),
            (padding, valid, channels, fixed_point, scale, zero_point, scale_axis, scale_block, view, field),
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

    renames = cast(list[tuple[int | None, list[RenameRule]]], rename or [])
    cuts = cast(list[tuple[int | None, Cut]], [*(sel or ()), *(isel or ())])

    def description(*numbers: int | None) -> Description:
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
        return Description(
            Layout(layout.geometry) if scaling else layout,
            named.get("view"),
            named.get("field"),
            cast(RegionName | None, region),
            stored,
            decode,
            RawOptions(**raw_parts),
            renames=tuple(rule for number, rules in renames if number in numbers for rule in rules),
            scaling=None if stored else scaling,
            scale_coverage=Scaling(axis=named.get("scale_axis"), block=named.get("scale_block")),
            cuts=tuple(cut for number, cut in cuts if number in numbers),
        )

    mentioned = {*parts, *raw, *(number for number, _ in (*renames, *cuts))}
    numbers = [number for number in mentioned if number is not None]
    return Reading(
        description(None),
        own={number: description(number) for number in numbers},
        numbered={number: description(None, number) for number in numbers},
    )


ReadingOptions = Annotated[
    Reading, OptionGroup(_reading, "Describing the inputs (N=VALUE is for the Nth address alone)")
]
