"""Telling distant files which values a job has selected, so that they can be fetched ahead of its reads."""

from contextlib import suppress

from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import Selection, parse_index, select
from tensorcli.core.regions import size_of, whole
from tensorcli.core.tensor import Source
from tensorcli.core.urls import is_url
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import Match


def _expect(source: Source, selection: Selection) -> None:
    spans = (range(at, at + 1) if isinstance(at, int) else at for at in selection if at is not None)
    region = tuple(span if span.step > 0 else span[::-1] for span in spans)
    if size_of(region):
        # A field of records may add axes that the source lacks.
        source.expect(region[: source.ndim])


def expect_values(match: Match) -> None:
    """It is only advice: a job that reads no values fetches none, and one that reads others gets those."""
    if not is_url(match.container.path):
        return
    for node in match.tensors():
        # The command meets the same fault, and knows what it means.
        with suppress(TensorError):
            source, index = node.open(), match.index_text
            _expect(source, select(parse_index(index), source.shape) if index else whole(source.shape))


def expect_cut(opened: Input) -> None:
    if is_url(opened.node.container.path) and not opened.layout.geometry.crops:
        _expect(opened.source, opened.selection)
