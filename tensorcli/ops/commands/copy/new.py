"""`copy` to new names: converting, slicing and rearranging tensors, groups and files."""

from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.scaling import Scaling
from tensorcli.ops.commands.copy.quantizing import ScaledCopier
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.copying import Copier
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
        if scaling is not None:
            return target.write(ScaledCopier(target, operand, how, scaling).items())
        copier = Copier(target, operand, how)
        written = _whole_file(copier)
        return target.write(copier.items()) if written is None else written
