"""Named axes among the objects that addresses select."""

from collections.abc import Iterable, Sequence

from tensorcli.core.axes import AxisNames, unknown_axis
from tensorcli.core.indexing import format_selection
from tensorcli.core.nodes import TensorNode
from tensorcli.core.notes import note
from tensorcli.ops.datasets.structure import companions
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import Match, excludes
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.reading import Description, Reading


def without_placeholders(match: Match) -> Match:
    """Among other tensors, the placeholder of an axis is no data."""
    kept = [node for node in match.nodes if not (isinstance(node, TensorNode) and node.is_placeholder)]
    if len(kept) == len(match.nodes) or (match.kind != "group" and not kept):
        return match
    return match._replace(nodes=kept)


def axes_of(operands: Sequence[Operand]) -> Iterable[str]:
    tensors = (node for operand in operands for match in operand.matches for node in match.tensors())
    return (name for node in tensors for name in node.axis_names() or () if name)


def require_axes(operands: Sequence[Operand], names: Iterable[str]) -> None:
    """Tensors that lack an axis are passed over, so a misspelt one has to be caught for all at once."""
    for name in names:
        if name not in axes_of(operands) and any(operand.has_tensors for operand in operands):
            raise unknown_axis(name, axes_of(operands), operands[0].text)


def require_cut_axes(reading: Reading, operands: Sequence[Operand]) -> None:
    require_axes(operands, (cut.axis for cut in reading.everywhere.cuts))
    for operand in operands:
        require_axes([operand], (cut.axis for cut in reading.own.get(operand.number, Description()).cuts))


def as_cut_for(source: Input, companion: TensorNode) -> Selected:
    """A coordinate of the input, with an index that cuts it as the input is cut."""
    picks = source.stored_picks()
    lengths = zip(companion.axis_names() or (), companion.shape or (), strict=False)
    selection = tuple(picks.get(name or "", range(length)) for name, length in lengths)
    is_whole = selection == tuple(map(range, companion.shape or ()))
    index_text = None if is_whole or not selection else format_selection(selection)
    match = Match(companion.container, "tensor", companion.name, [companion], index_text)
    return Selected(companion, match, source.selected.number, companion.name, companion.name)


def wanted_companions(source: Input, exclude: Sequence[str]) -> list[TensorNode]:
    match = source.selected.match
    return [
        node
        for node in companions(source.node)
        if not any(excludes(pattern, match, node) for pattern in exclude)
    ]


def shared_names(inputs: Sequence[Input], rank: int) -> AxisNames:
    """The names of the axes when inputs are paired by position, from the last axis on."""
    rows = [(*[None] * (rank - len(source.axis_names)), *source.axis_names) for source in inputs]
    columns = [list(dict.fromkeys(filter(None, column))) for column in zip(*rows, strict=True)]
    if clash := next((column for column in columns if len(column) > 1), None):
        note(f"the axes {' and '.join(clash)} are paired, since they are in the same place")
    return tuple(column[0] if column else None for column in columns)
