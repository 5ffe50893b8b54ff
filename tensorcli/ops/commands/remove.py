"""`remove`: a file, written again without some of its objects."""

import os
from collections.abc import Sequence

from tensorcli.core.address import Address
from tensorcli.core.errors import TensorError
from tensorcli.ops.select.addresses import addresses_of


def _by_file(texts: Sequence[str]) -> list[list[Address]]:
    """In one order for every run, so that two runs never wait for each other's locks."""
    files: dict[str, list[Address]] = {}
    for address in (address for text in texts for address in addresses_of(text)):
        if address.name is None:
            raise TensorError(
                f"remove takes tensors out of a file, and {address.file} names none",
                "Name them as FILE:NAME. It never deletes a file.",
            )
        files.setdefault(os.path.realpath(address.file), []).append(address)
    return [files[path] for path in sorted(files)]
