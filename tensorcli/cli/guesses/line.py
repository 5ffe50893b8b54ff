"""A command line that is parsed leniently, so that it can be corrected piece by piece."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from tensorcli.core.address import STDIO, split_index
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import is_url
from tensorcli.formats.table import by_suffix
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.show.suggestions import as_argument
from tensorcli.storage.patterns import names_many_files


def _file_of(address: str) -> str:
    with suppress(TensorError):
        return split_address(address).file
    return address


def exists(address: str) -> bool:
    """Whether a file exists. A URL is assumed to, since no server is asked."""
    if address == STDIO or is_url(address) or os.path.lexists(file := _file_of(address)):
        return True
    return names_many_files(file) and by_suffix(file) is not None


def is_address(word: str) -> bool:
    return exists(word) or by_suffix(_file_of(word)) is not None


def is_index(word: str) -> bool:
    return re.fullmatch(r"\[.*\]|[-\d:,. ]*[\d:][-\d:,. ]*", word) is not None


def is_numbers(word: str) -> bool:
    """Whether the word is a list of numbers, such as a shape or some axes."""
    return re.fullmatch(r"[(\[]?-?\d+([,x ] *-?\d+)*,?[)\]]?", word) is not None


@dataclass
class CommandLine:
    command: str
    addresses: list[str] = field(default_factory=list)
    # The words that are neither an address nor an option, such as `mean` or `0:5`.
    loose: list[str] = field(default_factory=list)
    # Each option with its value, which for a flag is None.
    options: list[tuple[str, str | None]] = field(default_factory=list)

    def has(self, name: str) -> bool:
        return any(name == each for each, _ in self.options)

    def add(self, name: str, value: str | None = None) -> None:
        """Add an implied option, unless the user typed it."""
        if not self.has(name):
            self.options.append((name, value))

    def take(self, name: str) -> str | None:
        value = next((value for each, value in self.options if each == name), None)
        self.options = [each for each in self.options if each[0] != name]
        return value

    def take_loose(self, fits: Callable[[str], object]) -> str | None:
        word = next(filter(fits, self.loose), None)
        if word is not None:
            self.loose.remove(word)
        return word

    def loose_as(self, name: str, fits: Callable[[str], object]) -> None:
        if not self.has(name) and (word := self.take_loose(fits)) is not None:
            self.add(name, word)

    def take_output(self, inputs: int) -> str | None:
        """Take the last address as the output, as `cp` does, but never one that exists."""
        if len(self.addresses) > inputs and not self.has("--output") and not exists(self.addresses[-1]):
            return self.addresses.pop()
        return self.take("--output")

    def new_output(self) -> str:
        """A name that no file has, in the first input's format if that can be written."""
        suffix = os.path.splitext(_file_of(self.addresses[0]))[1] if self.addresses else ".npy"
        suffix = suffix if (found := by_suffix(f"out{suffix}")) and found.writer else ".h5"
        names = (f"out{number or ''}{suffix}" for number in count())
        return next(name for name in names if not os.path.lexists(name))

    def narrow(self, *, name: str | None = None, index: str | None = None) -> None:
        """Put a tensor's name, or an index, into the address of each input."""
        inputs = 1 if self.command == "copy" else len(self.addresses)
        for at, address in enumerate(self.addresses[:inputs]):
            path, own_index = split_index(address)
            if own_index is not None and index is not None:
                raise TensorError("an address has one index")
            path = path if name is None else f"{path}:{name}"
            chosen = own_index if index is None else index.strip("[]")
            self.addresses[at] = path if chosen is None else f"{path}[{chosen}]"

    def words(self) -> list[str]:
        words = [self.command, *(each if each == STDIO else as_argument(each) for each in self.addresses)]
        words += self.loose
        for name, value in self.options:
            name = {"--output": "-o", "--expr": "-e"}.get(name, name)
            words += [name] if value is None else [name, value]
        return words
