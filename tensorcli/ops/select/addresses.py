"""An address as the file, or the files, that it names."""

from tensorcli.core.address import Address
from tensorcli.core.errors import TensorError
from tensorcli.formats import table
from tensorcli.formats.gguf.parts import later_parts
from tensorcli.storage.addresses import resolve_address
from tensorcli.storage.locations import locate
from tensorcli.storage.patterns import matching_files, names_many_files


def split_address(text: str) -> Address:
    return resolve_address(text, table.known_suffixes())


def addresses_of(text: str) -> list[Address]:
    return in_each_file(split_address(text))


def in_each_file(address: Address) -> list[Address]:
    """The address, once for each file that it names."""
    if not names_many_files(address.file):
        return [address]
    paths = matching_files(address.file)
    if not paths:
        raise TensorError(f"no file matches {address.file}", "Check the pattern; * and ? stop at a slash.")
    repeats = later_parts(paths, locate)
    return [address._replace(file=path) for path in paths if path not in repeats]


def refuse_repeated_models(paths: list[str]) -> None:
    """Refuse several parts of one split model, which a shell pattern gives.

    Each part opens the whole model.
    """
    if repeats := later_parts(paths, locate):
        raise TensorError(
            f"each part of a split model opens the whole, so {min(repeats)} repeats an earlier input",
            "Name one part, or quote the pattern.",
        )
