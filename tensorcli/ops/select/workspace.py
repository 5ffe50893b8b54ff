"""What an operation is given: the engine, the open files, and the way from addresses to inputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorcli.core.errors import TensorError, concerning
from tensorcli.engines.base import Engine
from tensorcli.formats.files import Files
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import match_file, matching_addresses
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.reading import Description, Reading


def _reraise(error: TensorError) -> None:
    raise error


class Workspace(NamedTuple):
    """Made by `RunContext.workspace`, for one job."""

    engine: Engine
    files: Files
    reading: Reading

    def select(
        self, text: str, number: int = 0, on_error: Callable[[TensorError], None] = _reraise
    ) -> Operand:
        """`number` is the address's place on the command line. If `on_error` returns, other files go on."""
        addresses, matches, raw = [], [], self.reading.describe(number).raw
        try:
            addresses = matching_addresses(self.files, text, raw)
        except TensorError as error:
            on_error(error)
        for address in addresses:
            try:
                matches.append(match_file(self.files, address, raw, self.reading.exclude))
            except TensorError as error:
                on_error(error)
        return Operand(text, number, matches)

    def select_all(self, texts: Sequence[str]) -> list[Operand]:
        return [self.select(text, number) for number, text in enumerate(texts)]

    def open(self, selected: Selected, description: Description | None = None) -> Input:
        """As the options describe its address, unless another description is given."""
        with concerning(selected.node.address):
            opened = Input(self.engine, selected, description or self.reading.describe(selected.number))
            opened.selection  # noqa: B018 - a wrong index is an error of opening
            return opened

    def one(self, text: str, number: int = 0, description: Description | None = None) -> Input:
        return self.open(self.select(text, number).only_tensor(), description)
