"""A text file as a tensor, or a log as several. Shapes and types show only at the end, so opening parses."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, TableFacts, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.urls import plain_path
from tensorcli.formats.base import FlatContainer, ReadContext, file_stem
from tensorcli.formats.text.batches import Parser
from tensorcli.formats.text.dialect import Row, first_lines
from tensorcli.formats.text.header import Table, find_table
from tensorcli.formats.text.lines import Line, PagedText, left_out, line_limit
from tensorcli.formats.text.literals import LiteralParser, literal_start
from tensorcli.formats.text.nodes import TableFile, TextFile, TextTensor
from tensorcli.formats.text.rows import RowParser
from tensorcli.formats.text.store import scratch_for
from tensorcli.formats.text.values import ParsableText, Parsed
from tensorcli.storage.source import ByteSource

if TYPE_CHECKING:
    from tensorcli.formats.text.logs import Block, Log


class _Reader(NamedTuple):
    source: ByteSource
    context: ReadContext
    text: PagedText

    def _note(self, texts: list[str]) -> None:
        for text in texts:
            note(f"{'stdin' if self.source.label == '-' else self.source.label}: {text}")

    def _whole_parser(self, lines: list[Line]) -> Parser:
        pages, is_tabular, options = self.text.pages, self.text.is_tabular, self.context.raw
        if (at := literal_start(lines)) is not None:
            return LiteralParser(pages, lines[at], lines[:at])
        table = find_table(lines, is_tabular, options)
        if options.header is not False and (header := self._header_in_comment(table)):
            table = find_table(sorted([header, *lines]), is_tabular, options)
        return RowParser(pages, table, is_tabular, options)

    def _header_in_comment(self, table: Table) -> Line | None:
        """NumPy's `savetxt` writes `# a,b`. Between blanks, any remark would pass for such names."""
        first = table.rows[0]
        if table.header or table.separator == " " or 1 in (first.number, first.width):
            return None
        text = "".join(page.text for page in self.text.pages(first.number - 1, first.number))
        line = Line(first.number - 1, text[2:])
        row = Row(line, table.separator, self.text.is_tabular)
        is_prose = f"{table.separator} " in text and any(" " in cell for cell in row.cells)
        are_names = first.filled <= row.filled == len(row.words) <= first.width and not is_prose
        return line if text.startswith("# ") and are_names else None

    def _block_parser(self, block: "Block") -> Parser:
        pages, options = partial(self.text.pages, block.start, block.stop), self.context.raw
        if block.parser is not None:
            return block.parser
        if block.kind == "literal":
            assert block.first is not None
            return LiteralParser(pages, block.first, block.above)
        above = [] if block.kind == "captioned" else block.above
        return RowParser(
            pages, find_table(above + first_lines(pages()), False, options, block.start), False, options
        )

    def _values(self, parser: Parser) -> ParsableText:
        return ParsableText(parser.batches, parser.shape, scratch_for(self.source.size, self.context.scratch))

    def _one_tensor(self, parser: Parser, caption: str = "") -> Container:
        values = self._values(parser)
        parsed = values.parsed()
        parts = self.source.label, values, parsed, self.source.size, self.context.raw, caption
        if isinstance(parser, RowParser) and parser.is_labelled:
            return TableFile(*parts, parser)
        file = TextFile(*parts)
        file.tensor.table = _doubts_alone(parser, parsed)
        return file

    def _many_tensors(self, blocks: list["Block"]) -> Container:
        file, tensors = FlatContainer(self.source.label), dict[str, TensorNode]()
        repeats: dict[str, int] = {}
        for block in blocks:
            name = caption = block.name or file_stem(self.source.label)
            while name in tensors:
                repeats[caption] = repeats.get(caption, 1) + 1
                name = f"{caption}_{repeats[caption]}"
            values = self._values(parser := self._block_parser(block))
            parsed = values.parsed()
            tensors[name] = node = TextTensor(file, name, values, parsed).as_asked(self.context.raw)
            node.table = _doubts_alone(parser, parsed)
        file.list_tensors(tensors, in_creation_order=True)
        return file

    def _is_table(self, lines: list[Line]) -> bool:
        """Whether its words are labels between separators, whatever the file is called."""
        if self.text.is_tabular:
            return True
        with suppress(TensorError):
            table = find_table(lines, False, self.context.raw)
            has_captions = any(row.cells[0].endswith((":", "=")) for row in table.rows)
            is_even = all(row.width == table.rows[0].width for row in table.rows if row.numbers)
            is_even &= not any(row.kind == "numbers" for row in table.titles)
            return (
                bool(table.labels)
                and table.separator != " "
                and is_even
                and not has_captions
                and literal_start(lines) is None
            )
        return False

    def _log(self) -> "Log":
        # Imported here to spare a table its start-up time.
        from tensorcli.formats.text.logs import Log

        return Log(self.context.caches.memory).read(self.text.pages())

    def open(self) -> Container:
        lines = first_lines(self.text.pages(), self.text.is_tabular)
        log = None if self._is_table(lines) else self._log()
        if log is None or not _has_blocks(log.blocks):
            file = self._one_tensor(parser := self._whole_parser(lines))
            self._note(parser.notes())
            return file
        if len(log.blocks) > 1:
            return self._many_tensors(log.blocks)
        file = self._one_tensor(parser := self._block_parser(log.blocks[0]), log.blocks[0].name)
        _refuse_printed_series(parser, log.last_words)
        self._note(parser.notes() + left_out(list(log.last_words)))
        return file


def _doubts_alone(parser: Parser, parsed: Parsed) -> TableFacts | None:
    """For a tensor that has no labels."""
    doubts = parser.doubts(parsed) if isinstance(parser, RowParser) else ()
    return TableFacts(doubts=doubts) if doubts else None


def _has_blocks(blocks: list["Block"]) -> bool:
    """Whether it is a log of several tensors. Labelled lines are one table, unless captions divide them."""
    if any(block.is_sure for block in blocks) or [block.kind for block in blocks] == ["captioned"]:
        return True
    return len(blocks) > 1 and all(
        block.kind == "captioned" or any(line.text.rstrip().endswith((":", "=")) for line in block.above)
        for block in blocks[1:]
    )


def _refuse_printed_series(parser: Parser, words: Iterable[Line]) -> None:
    last = next((line for line in words if re.search(r"(^|, )dtype: \w+$", line.text)), None)
    if last and isinstance(parser, RowParser) and not parser.labels and parser.width > 1:
        raise TensorError(
            f"line {last.number} ends a pandas Series, whose index cannot be told from its values",
            "Write it with to_csv.",
        )


def open_container(source: ByteSource, context: ReadContext) -> Container:
    is_tabular = plain_path(source.label).lower().endswith((".csv", ".tsv"))
    file = _Reader(source, context, PagedText(source, line_limit(context.caches.memory), is_tabular)).open()
    file.needed_flags = context.raw.flags
    return file
