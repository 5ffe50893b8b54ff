"""Deciding what an ambiguous address means, by looking at which files exist."""

import os
from itertools import chain

from tensorcli.core.address import STDIO, Address, colon_splits, is_pattern, readings, split_index
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import conceal, is_url, refuse_bare_url, url_readings
from tensorcli.storage.locations import is_file_or_store, is_folder, locate
from tensorcli.storage.patterns import matching_files


def _is_pattern_of_files(address: Address, suffixes: tuple[str, ...]) -> bool:
    # In `'run?:3.npy'` the colon is a part of the files' names, whichever folders `run?` matches.
    is_meant = is_file_or_store if (address.name or "").lower().endswith(suffixes) else bool
    return any(map(is_meant, matching_files(address.file)))


def _resolve_url(text: str, suffixes: tuple[str, ...]) -> Address:
    """Split a URL. Bucket keys may have colons, so the server is asked if no suffix settles it."""
    first, *others = candidates = url_readings(conceal(text))
    if not others:
        return first
    named = (each for each in candidates if each.file.lower().endswith((*suffixes, "/")))
    existing = (each for each in candidates if is_pattern(each.file) or locate(each.file) is not None)
    # A repository's name has no colon, and NAME may well end in a suffix.
    return next(existing if first.file.lower().startswith("hf:") else chain(named, existing), first)


def resolve_address(text: str, suffixes: tuple[str, ...] = ()) -> Address:
    """Split an address. The lower-case `suffixes` show where a file's name ends if it does not exist yet."""
    if not text:
        raise TensorError("an address is empty", "Check the variable that should give it.")
    if is_url(text):
        return _resolve_url(text, suffixes)
    refuse_bare_url((address := _resolve_path(text, suffixes)).file)
    return address


def _resolve_path(text: str, suffixes: tuple[str, ...]) -> Address:
    if not os.path.lexists(text):
        # The quotes that an index needs also keep the shell from expanding a tilde.
        text = os.path.expanduser(text)
    for address in readings(text):
        if address.file == STDIO or is_file_or_store(address.file):
            return address
    for address in colon_splits(text):
        if address.file.lower().removesuffix("/").endswith(suffixes) or address.file.endswith("/"):
            return address
        if is_pattern(address.file) and _is_pattern_of_files(address, suffixes):
            return address
    for address in readings(text):
        # A new file may be called `logs:3.npy`, though there is a folder `logs`.
        if is_folder(address.file) and not (address.name or "").lower().endswith(suffixes):
            return address
    path, index = split_index(text)
    return Address(path, None, index)


def format_address(file: str, name: str | None) -> str:
    """The address that reads back as this tensor."""
    if not name:
        return file
    # On a command line, `-:name` would pass for an option.
    file = "/dev/stdin" if file == STDIO else file
    text = f"{file}:{name}"
    if is_url(file):
        return text
    may_mislead = ":" in name or "[" in name or os.path.lexists(text)
    return f"{file}:/{name}" if may_mislead and resolve_address(text) != Address(file, name) else text
