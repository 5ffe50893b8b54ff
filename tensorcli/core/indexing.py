"""NumPy's basic indexing: from text to a selection on a shape."""

import re
from types import EllipsisType

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, check_rank

IndexItem = int | slice | EllipsisType | None
# For each axis of the tensor an int (the axis goes) or a range, with None where an axis is added.
Selection = tuple[int | range | None, ...]

INDEX_HINT = "An index has integers, slices such as 2:10:2, '...' and None, with commas between."
_INTEGER = re.compile(r"[+-]?[0-9][0-9_]{0,30}")
_WORDS: dict[str, IndexItem] = {"...": ..., "…": ..., "None": None, "newaxis": None, "np.newaxis": None}


def _integer(text: str, whole_index: str) -> int:
    digits = text.replace("−", "-")
    if not _INTEGER.fullmatch(digits):
        raise TensorError(f"cannot read '{text}' in the index [{whole_index}]", INDEX_HINT)
    return int(digits.replace("_", ""))


def _item(text: str, whole_index: str) -> IndexItem:
    if text in _WORDS:
        return _WORDS[text]
    bounds = [bound.strip() for bound in text.split(":")]
    if not 2 <= len(bounds) <= 3:
        return _integer(text, whole_index)
    item = slice(*(None if bound in ("", "None") else _integer(bound, whole_index) for bound in bounds))
    if item.step == 0:
        raise TensorError(f"a slice in the index [{whole_index}] has the step 0", "Use any other step.")
    return item


def parse_index(text: str) -> tuple[IndexItem, ...]:
    """Read the text between an address's brackets."""
    if text.strip() in ("", "()"):
        return ()
    if "[" in text:
        raise TensorError(
            f"the index [{text}] has a list, and lists and masks are not supported",
            "Use a slice such as 2:6:3, or join several addresses with: tensorcli concat",
        )
    items = tuple(_item(part.strip(), text) for part in text.strip().removesuffix(",").split(","))
    if items.count(...) > 1:
        raise TensorError(f"the index [{text}] has more than one '...'", "Keep one of them.")
    return items


def _select_axis(item: int | slice, axis: int, length: int, strict: bool) -> int | range:
    if isinstance(item, int):
        if not -length <= item < length:
            hint = f"Use an index from {-length} to {length - 1}." if length else "That axis is empty."
            raise TensorError(f"index {item} is out of range for axis {axis} of length {length}", hint)
        return item % length
    backwards = (item.step or 1) < 0
    limits = ((item.start, -length, length - backwards), (item.stop, -length - backwards, length))
    if strict and any(bound is not None and not low <= bound <= high for bound, low, high in limits):
        bounds = ":".join("" if bound is None else str(bound) for bound in (item.start, item.stop))
        raise TensorError(
            f"the range {bounds} goes past the end of axis {axis}, whose length is {length}",
            "Give a range inside it.",
        )
    span = range(length)[item]
    return span if len(span) > 1 else range(span[0], span[0] + 1) if span else range(0)


def select(items: tuple[IndexItem, ...], shape: Shape, *, strict: bool = False) -> Selection:
    """Apply an index to a shape. With `strict`, a slice past the end is an error and is not cut short."""
    used = sum(isinstance(item, int | slice) for item in items)
    if used > len(shape):
        raise TensorError(
            f"the index has {used} entries, but the shape {shape} has only {len(shape)} axes",
            "Give at most one entry for each axis.",
        )
    selection: list[int | range | None] = []
    axis = 0
    for item in items if ... in items else (*items, ...):
        if item is None:
            selection.append(None)
            continue
        for part in [slice(None)] * (len(shape) - used) if isinstance(item, EllipsisType) else [item]:
            selection.append(_select_axis(part, axis, shape[axis], strict))
            axis += 1
    check_rank(len(selected_spans(tuple(selection))))
    return tuple(selection)


def selected_spans(selection: Selection) -> tuple[range, ...]:
    """For each axis of the result, the positions that it takes from the tensor."""
    return tuple(range(1) if item is None else item for item in selection if not isinstance(item, int))


def source_axes(selection: Selection) -> tuple[int | None, ...]:
    """For each axis of the result, the tensor's axis that it comes from."""
    axes = iter(range(len(selection)))
    paired = [(item, None if item is None else next(axes)) for item in selection]
    return tuple(axis for item, axis in paired if not isinstance(item, int))


def format_selection(selection: Selection) -> str:
    """The text, without brackets, that reads back as `selection`."""

    def text(item: int | range | None) -> str:
        if not isinstance(item, range):
            return str(item)
        step = "" if item.step == 1 else f":{item.step}"
        return f"{item.start}:{item.stop if item.stop >= 0 else ''}{step}"

    return ", ".join(map(text, selection))
