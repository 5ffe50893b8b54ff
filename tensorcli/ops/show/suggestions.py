"""The `print` command that shows the surroundings of one value, for a report to suggest."""

import shlex

from tensorcli.core.dtypes import dtype_text
from tensorcli.core.geometry import TO_THE_END
from tensorcli.core.indexing import format_selection, selected_spans
from tensorcli.core.regions import Index
from tensorcli.ops.select.inputs import Input
from tensorcli.storage.locations import is_stream

_REACH = 2


def _describing_flags(source: Input) -> list[str]:
    layout, view, field, region, stored, decode, *_ = source.description
    texts = {key: str(part) for key, part in layout.parts().items()}
    if layout.geometry.padding is not None:
        texts["padding"] = ",".join(map(str, layout.geometry.padding))
    if layout.geometry.valid is not None:
        texts["valid"] = ",".join(
            f"{start}:{'' if stop == TO_THE_END else stop}" for start, stop in layout.geometry.valid
        )
    if view is not None:
        texts["view"] = dtype_text(view)
    texts |= {key: text for key, text in (("field", field), ("region", region)) if text}
    flags = [word for key, text in texts.items() for word in (f"--{key.replace('_', '-')}", text)]
    flags += ["--stored"] * stored + ["--decode"] * decode
    return [*flags, *source.node.container.needed_flags]


def print_command_around(source: Input, index: Index) -> str | None:
    """None for a pipe, which cannot be read again."""
    if is_stream(source.node.container.path):
        return None
    grid_axes = 2 + (source.layout.geometry.channels is not None)
    spans = zip(selected_spans(source.selection), index, strict=True)
    around = iter(
        span[at] if axis < len(index) - grid_axes else span[max(0, at - _REACH) : at + _REACH + 1]
        for axis, (span, at) in enumerate(spans)
    )
    picked = [(item, item if isinstance(item, int) else next(around)) for item in source.selection]
    text = format_selection(tuple(part for item, part in picked if item is not None))
    flags = ["--format", "plain"] if source.region == "padding" else []
    words = [source.address_with(text or None), *_describing_flags(source), *flags, "--precision", "full"]
    return shlex.join(["tensorcli", "print", *words])
