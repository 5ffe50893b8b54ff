"""Which reading of an address is meant. That depends on the files that exist."""

import os

from tensorcli.core.address import STDIO, Address, colon_splits, is_pattern, readings, split_index
from tensorcli.core.errors import TensorError
from tensorcli.storage.locations import is_input, matching_files


def resolve_address(text: str, suffixes: tuple[str, ...] = ()) -> Address:
    """`suffixes`, in lower case, show where the name of a file ends if the file does not exist yet."""
    if not text:
        raise TensorError("an address is empty", "Check the variable that should give it.")
    if not os.path.lexists(text):
        # The quotes that an index needs also keep the shell from expanding a tilde.
        text = os.path.expanduser(text)
    for address in readings(text):
        if (address.file == STDIO and address.name is None) or is_input(address.file):
            return address
    for address in colon_splits(text):
        file = address.file
        if file.lower().removesuffix("/").endswith(suffixes) or (is_pattern(file) and matching_files(file)):
            return address
    path, index = split_index(text)
    return Address(path, None, index)


def format_address(file: str, name: str | None) -> str:
    """The address that reads back as this tensor."""
    if not name:
        return file
    text = f"{file}:{name}"
    may_mislead = ":" in name or "[" in name or os.path.lexists(text)
    return f"{file}:/{name}" if may_mislead and resolve_address(text) != Address(file, name) else text
