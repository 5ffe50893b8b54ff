"""`copy` to new names: converting, slicing and rearranging tensors, groups and files."""

from tensorcli.core.axes import named_among
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.scaling import Scaling
from tensorcli.ops.commands.copy.quantizing import ScaledCopier
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.copying import Copier
from tensorcli.ops.write.datasets import completed
from tensorcli.ops.write.destination import Writing, destination
from tensorcli.ops.write.outgoing import Rearranging


def _whole_file(copier: Copier) -> list[str] | None:
    """Copy a file that nothing is to be changed in as it is, if the sink can."""
    (match, *others), target, writing = copier.operand.matches, copier.target, copier.target.writing
    unchanged = (
        copier.takes_as_stored
        and writing.conversion.dtype is None
        and (writing.chunks, writing.compression) == (None, None)
        and not (copier.described.decode or copier.described.renames)
    )
    everything = match.kind == "group" and not (others or match.root or target.work.reading.exclude)
    is_new = not target.name and target.index_text is None and target.sink.existing is None
    if not (unchanged and everything and is_new and target.sink.clone(match.container)):
        return None
    for node in match.tensors():
        with concerning(node.address):
            node.check_layout()
    target.sink.commit()
    return [target.address_of(node.name) for node in match.tensors()]


def copy(
    work: Workspace,
    source: str,
    output: str,
    how: Rearranging,
    writing: Writing,
    scaling: Scaling | None = None,
) -> list[str]:
    """`scaling` is given to quantize by scales that are tensors."""
    with destination(work, output, writing, [source]) as target:
        [operand] = work.select_all([source])
        if work.reading.exclude and not operand.has_tensors:
            raise TensorError("--exclude leaves nothing to copy", "Check its patterns.")
        copier = (
            Copier(target, operand, how) if scaling is None else ScaledCopier(target, operand, how, scaling)
        )
        if scaling is None and (written := _whole_file(copier)) is not None:
            return written
        is_by_name = work.reading.has_cuts or bool(named_among(how.transpose))
        is_whole = copier.takes_buffers and operand.matches[0].kind == "group"
        return target.write(
            completed(target, copier.items(), is_by_name=is_by_name, keeps_idle_axes=is_whole)
        )
