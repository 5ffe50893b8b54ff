"""`copy` to new names: converting, slicing and rearranging tensors, groups and files."""

from tensorcli.core.axes import named_among
from tensorcli.core.dtypes import INT64, is_float
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.scaling import NAME_FIELD, Scaling, is_template
from tensorcli.kernels.encoding import Affine
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.walk import one_by_one
from tensorcli.ops.variables.rearranging import Rearranging
from tensorcli.ops.variables.scales import companion, split_template, without_companions
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.copying import Copier
from tensorcli.ops.write.datasets import completed
from tensorcli.ops.write.destination import (
    Destination,
    PlannedItem,
    PlannedTensor,
    WriteSettings,
    destination,
)


class ScaledCopier(Copier):
    def __init__(self, target: Destination, operand: Operand, how: Rearranging, scaling: Scaling) -> None:
        matches = [without_companions(match, scaling, operand.renames) for match in operand.matches]
        super().__init__(target, operand._replace(matches=matches), how)
        self.scaling, self._quantized = scaling, 0
        self._companions: list[PlannedTensor] = []
        if scaling.templates and target.sink.holds.names and not self.takes_buffers:
            raise TensorError(
                "the scales are copied as they are, and would not fit a tensor that is cut or rearranged",
                "Cut or rearrange in a copy of its own, and work out the scales for that.",
            )

    def _plan_companions(self, selected: Selected) -> None:
        parts = {"_scale": self.scaling.scale, "_zero_point": self.scaling.zero_point}
        for suffix, template in parts.items():
            if isinstance(template, str) and is_template(template):
                found = companion(self.work.files, template, selected)
                pattern = split_template(template)[1]
                if found and not self.target.sink.holds.names:
                    note(f"{self.target.sink.format} holds one tensor, so {found.node.address} is not copied")
                elif found:
                    if pattern == NAME_FIELD:
                        note(f"each tensor of {template} is written as {(pattern := pattern + suffix)}")
                    name = pattern.replace(NAME_FIELD, self.target.name_of(selected))
                    self._companions.append(self.unchanged(found, name))

    def conversion_of(self, selected: Selected, variable: Variable) -> Conversion:
        is_real = is_float(variable.stored.dtype) or bool(
            variable.encoding.affine or variable.encoding.quantization
        )
        if self.is_coordinate(selected) or (self.many and not (is_real or self.scaling.templates)):
            return Conversion()
        if (scales := self.work.scales(selected, self.scaling)) is None:
            return Conversion()
        if self.many and not is_real:
            raise TensorError(
                "it holds integers with no scale, so it looks quantized already",
                "Say what they stand for with --scale, or leave it out with --exclude.",
            )
        self._quantized += 1
        self._plan_companions(selected)
        conversion = self.target.writing.conversion
        operands = scales.over(variable.origin.buffer.shape, conversion.dtype or INT64).operands
        scale, zero_point = map(variable.origin.pick, operands)
        return conversion._replace(scales=Affine(scale, zero_point))

    def items(self) -> list[PlannedItem]:
        items: list[PlannedItem] = []
        for row in one_by_one(self.operand):
            items += [*self.over([row]), *self._companions]
            self._companions.clear()
        if not self._quantized:
            named = " or ".join(f"'{template}'" for template in self.scaling.templates)
            raise TensorError(
                f"no tensor of {self.operand.text} "
                + (f"has a companion called {named}" if named else "holds floats"),
                "Look at its names with: tensorcli inspect",
            )
        return items


def _whole_file(copier: Copier) -> list[str] | None:
    """Copy a whole file unchanged, if no option changes it and the sink can do that."""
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


def _as_checkpoint(work: Workspace, source: str, output: str) -> str:
    """A quantized model copied from folder to folder is written as a checkpoint, not as `.npy` files."""
    if not output.endswith("/") or work.reading.describe(0).stored:
        return output
    old, new = split_address(source), split_address(output)
    if old.name or new.name or not work.files.is_quantized_model(old.file):
        return output
    index = f"{new.file}model.safetensors.index.json"
    note(f"a quantized model's folder is written as a checkpoint: {index}")
    return index


def copy(
    work: Workspace,
    source: str,
    output: str,
    how: Rearranging,
    writing: WriteSettings,
    scaling: Scaling | None = None,
) -> list[str]:
    """`scaling` is given to quantize by scales that are tensors."""
    with destination(work, _as_checkpoint(work, source, output), writing, [source]) as target:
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
