"""Notes on options that match no name, since a misspelt one would otherwise pass in silence."""

from collections.abc import Sequence

from tensorcli.core.notes import note
from tensorcli.core.scaling import is_template
from tensorcli.formats.files import Files
from tensorcli.ops.select.matching import dotted_pattern, excludes
from tensorcli.ops.select.naming import renamed
from tensorcli.ops.select.operands import Operand
from tensorcli.ops.select.reading import Reading
from tensorcli.ops.select.scales import companion, is_scalable


def _note_idle_excludes(patterns: Sequence[str], operands: Sequence[Operand]) -> None:
    matches = [match for operand in operands for match in operand.matches]
    for pattern in patterns:
        if matches and not any(pattern in match.excluded_by for match in matches):
            wider = dotted_pattern(pattern)
            would_match = any(excludes(wider, match, node) for match in matches for node in match.nodes)
            note(f"--exclude '{pattern}' matches nothing" + f"; '{wider}' would" * would_match)


def _note_idle_renames(operands: Sequence[Operand]) -> None:
    # For each rule, an operand that it is for.
    idle = {rule.text: operand for operand in operands if operand.has_tensors for rule in operand.renames}
    for operand in operands:
        for match in operand.matches if operand.renames else ():
            for text in renamed(match, operand.renames).used:
                idle.pop(text, None)
    for text, operand in idle.items():
        note(f"--rename '{text}' matches nothing; the names are like '{operand.tensors()[0].relative_name}'")


def _note_idle_templates(files: Files, reading: Reading, operands: Sequence[Operand]) -> None:
    is_used: dict[str, bool] = {}
    for operand in operands:
        scaling = reading.describe(operand.number).scaling
        for template in scaling.templates if scaling else ():
            is_used[template] = is_used.get(template) or any(
                companion(files, template, each) for each in operand.tensors()
            )
    for template in (template for template, used in is_used.items() if not used):
        note(f"no tensor has a companion called '{template}'")


def _note_unscaled_tensors(files: Files, reading: Reading, operand: Operand) -> None:
    """A tensor of 8 bits among quantized ones is most likely quantized too."""
    described = reading.describe(operand.number)
    template = described.scaling.scale if described.scaling and not described.stored else None
    if not (isinstance(template, str) and is_template(template)):
        return
    tensors = operand.tensors()
    bare = [each.tensor for each in tensors if companion(files, template, each) is None]
    narrow = [
        node
        for node in bare
        if node.dtype is not None and node.dtype.itemsize == 1 and is_scalable(node.dtype)
    ]
    if narrow and len(bare) < len(tensors):
        note(
            f"8-bit tensors with no companion '{template}' are read unscaled: {narrow[0].address}"
            + f" and {len(narrow) - 1} more" * (len(narrow) > 1)
            + "; if it is in another shard, name the checkpoint's index" * (len(operand.matches) > 1)
        )


def note_idle_options(files: Files, reading: Reading, operands: Sequence[Operand]) -> None:
    _note_idle_excludes(reading.exclude, operands)
    _note_idle_renames(operands)
    _note_idle_templates(files, reading, operands)
    for operand in operands:
        _note_unscaled_tensors(files, reading, operand)
