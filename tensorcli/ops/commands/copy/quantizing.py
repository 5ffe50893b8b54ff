"""`copy --to-scale ADDRESS`: quantizing by scales that are tensors, which go to the output too."""

from tensorcli.core.dtypes import is_float
from tensorcli.core.errors import TensorError
from tensorcli.core.notes import note
from tensorcli.core.scaling import NAME_FIELD, Scaling, is_template
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.scales import companion, split_template, without_companions
from tensorcli.ops.select.walk import one_by_one
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.copying import Copier
from tensorcli.ops.write.destination import Destination, Planned, PlannedItem
from tensorcli.ops.write.outgoing import Rearranging


class ScaledCopier(Copier):
    def __init__(self, target: Destination, operand: Operand, how: Rearranging, scaling: Scaling) -> None:
        matches = [without_companions(match, scaling) for match in operand.matches]
        super().__init__(target, operand._replace(matches=matches), how)
        self.scaling, self._quantized = scaling, 0
        self._companions: list[Planned] = []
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

    def conversion_of(self, selected: Selected, source: Input) -> Conversion:
        is_real = is_float(source.buffer.dtype) or bool(source.layout.quantization)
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
        spread = scales.over(source.buffer.shape)
        return self.target.writing.conversion._replace(
            scales=spread if self.takes_buffers else [source.pick(each) for each in spread]
        )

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
