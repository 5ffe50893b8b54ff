"""Text, raw bytes and hex files state no type or shape. In a comparison they take those of the other side."""

from collections.abc import Sequence

from tensorcli.core.dtypes import is_number
from tensorcli.core.errors import TensorError
from tensorcli.formats import table
from tensorcli.formats.base import RawOptions
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace


def opened_together(work: Workspace, sides: Sequence[Selected]) -> list[Variable]:
    """Text is read in the other side's type where its values fit, so that 0.1 equals float32's 0.1."""
    guessed = [side.tensor.has_guessed_type for side in sides]
    if guessed.count(True) != 1:
        return list(map(work.open, sides))
    at = guessed.index(True)
    text, other, described = sides[at], work.open(sides[1 - at]), work.reading.describe(sides[at].number)
    is_recast = described.view is not None or described.scaling or described.layout.quantization
    if not (is_recast or other.encoding.affine):
        text = text._replace(node=text.tensor.read_as(other.values.dtype) or text.node)
    return [other, work.open(text)] if at else [work.open(text), other]


def _lacks_description(work: Workspace, number: int, text: str) -> bool:
    path, raw = split_address(text).file, work.reading.describe(number).raw
    if raw.shape is not None or (kind := table.by_suffix(path)) not in (table.RAW, table.HEX):
        return False
    # A .bin may be a checkpoint, which describes itself.
    return kind is table.HEX or work.files.format_of(path) is table.RAW


def _fits(work: Workspace, path: str, raw: RawOptions, is_hex: bool) -> bool:
    """Whether the other side's shape and type fit. Raw bytes that do not fit are an error with both sizes."""
    try:
        work.files.open(path, raw)
    except TensorError as error:
        if is_hex:
            return False
        raise TensorError(
            error.cause, "That is the other side's form; describe it with --raw-dtype and --raw-shape."
        ) from error
    return True


def described_by_each_other(work: Workspace, texts: Sequence[str]) -> Workspace:
    """Give a raw or hex file the other side's shape and type, if it has no options for them and they fit."""
    lacking = [_lacks_description(work, number, text) for number, text in enumerate(texts)]
    if lacking.count(True) != 1:
        return work
    at = lacking.index(True)
    address, described = split_address(texts[at]), work.reading.describe(at)
    is_hex, tensors = table.by_suffix(address.file) is table.HEX, work.select(texts[1 - at], 1 - at).tensors()
    if len(tensors) != 1 or (
        tensors[0].tensor.has_guessed_type and not is_hex and described.raw.dtype is None
    ):
        return work
    other = work.open(tensors[0])
    if not is_number(other.values.dtype):
        return work
    dtype = described.raw.dtype
    if dtype is None and not other.origin.node.has_guessed_type:
        dtype = other.values.dtype
    shape = other.shape if address.index_text is None else other.origin.buffer.shape
    # Words that do not fill the shape can still be shown in the type.
    for raw in (described.raw._replace(dtype=dtype, shape=each) for each in (shape, None)):
        if _fits(work, address.file, raw, is_hex):
            numbered = {**work.reading.numbered, at: described._replace(raw=raw)}
            return work._replace(reading=work.reading._replace(numbered=numbered))
    return work
