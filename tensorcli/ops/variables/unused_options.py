"""Catching options that apply to no tensor, so that a misspelling is not silently ignored."""

from collections.abc import Iterator, Sequence

from tensorcli.core.dtypes import dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.notes import note
from tensorcli.formats.files import Files
from tensorcli.ops.select.matching import dotted_pattern, excludes
from tensorcli.ops.select.naming import renamed
from tensorcli.ops.select.operands import Operand, require_axes
from tensorcli.ops.select.reading import InputOptions, ReadSettings
from tensorcli.ops.variables.find_coordinates import axis_meant
from tensorcli.ops.variables.scales import companion


def _note_idle_excludes(patterns: Sequence[str], operands: Sequence[Operand]) -> None:
    matches = [match for operand in operands for match in operand.matches]
    for pattern in patterns:
        if matches and not any(pattern in match.excluded_by for match in matches):
            wider = dotted_pattern(pattern)
            would_match = any(excludes(wider, match, node) for match in matches for node in match.nodes)
            note(f"--exclude '{pattern}' matches nothing" + (f"; '{wider}' would" if would_match else ""))


def _note_idle_renames(operands: Sequence[Operand]) -> None:
    # For each rule, an operand that it is for.
    idle = {rule.text: operand for operand in operands if operand.has_tensors for rule in operand.renames}
    for operand in operands:
        for match in operand.matches if operand.renames else ():
            for text in renamed(match, operand.renames).used:
                idle.pop(text, None)
    for text, operand in idle.items():
        note(f"--rename '{text}' matches nothing; the names are like '{operand.tensors()[0].relative_name}'")


def _require_used_templates(files: Files, reading: ReadSettings, operands: Sequence[Operand]) -> None:
    is_used: dict[str, bool] = {}
    for operand in operands:
        scaling = reading.describe(operand.number).scaling
        for template in scaling.templates if scaling else ():
            is_used[template] = is_used.get(template) or any(
                companion(files, template, each) for each in operand.tensors()
            )
    for template in (template for template, used in is_used.items() if not used):
        raise TensorError(
            f"no tensor has a companion called '{template}'", "Look at the names with: tensorcli inspect"
        )


def _require_used_views(reading: ReadSettings, operands: Sequence[Operand]) -> None:
    """Refuse a `--view` that fits no tensor. Among many, it applies to those with elements of its size."""
    for view in {
        reading.describe(each.number).view for each in operands if not reading.describe(each.number).field
    }:
        viewed = [each for each in operands if reading.describe(each.number).view is view]
        nodes = [node for each in viewed for match in each.matches for node in match.tensors()]
        sizes = {None if node.dtype is None else node.dtype.itemsize for node in nodes}
        if view is not None and len(nodes) > 1 and sizes.isdisjoint({None, view.itemsize}):
            raise TensorError(
                f"--view {dtype_name(view)} suits no tensor: none has elements of {view.itemsize} bytes",
                "View a type of the same size, or convert with --dtype.",
            )


def _cut_axes(operands: Sequence[Operand], description: InputOptions) -> Iterator[str]:
    """The axes that `--sel` and `--isel` name, leaving out a table's label columns."""
    for cut in description.cuts:
        nodes = (node for operand in operands for match in operand.matches for node in match.tensors())
        if all(axis_meant(node, cut.axis) == cut.axis for node in nodes):
            yield cut.axis


def check_options(files: Files, reading: ReadSettings, operands: Sequence[Operand]) -> None:
    _note_idle_excludes(reading.exclude, operands)
    _note_idle_renames(operands)
    _require_used_templates(files, reading, operands)
    _require_used_views(reading, operands)
    require_axes(operands, _cut_axes(operands, reading.everywhere))
    for operand in operands:
        require_axes([operand], _cut_axes([operand], reading.own.get(operand.number, InputOptions())))
