"""Telling distant files which values a job has selected, so that they can be fetched ahead of its reads."""

from contextlib import suppress

from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import parse_index, select, selected_spans
from tensorcli.core.regions import size_of, whole
from tensorcli.core.urls import is_url
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import Match


def expect_values(match: Match) -> None:
    """It is only advice: a job that reads no values fetches none, and one that reads others gets those."""
    if not is_url(match.container.path):
        return
    for node in match.tensors():
        # The command meets the same fault, and knows what it means.
        with suppress(TensorError):
            source, index = node.open(), match.index_text
            region = (
                selected_spans(select(parse_index(index), source.shape)) if index else whole(source.shape)
            )
            if size_of(region):
                source.expect(region)


def expect_cut(opened: Input) -> None:
    if is_url(opened.node.container.path) and not opened.layout.geometry.crops:
        spans = (
            range(at, at + 1) if isinstance(at, int) else at for at in opened.selection if at is not None
        )
        region = tuple(span if span.step > 0 else span[::-1] for span in spans)
        if size_of(region):
            opened.source.expect(region[: opened.source.ndim])
