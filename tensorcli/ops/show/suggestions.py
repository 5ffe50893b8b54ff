"""Command lines for reports to suggest. They read a tensor in the same way as the original command."""

import os
import shlex
from collections.abc import Iterable, Sequence

from tensorcli.core.dtypes import dtype_text
from tensorcli.core.geometry import TO_THE_END
from tensorcli.core.indexing import format_selection
from tensorcli.core.regions import Index
from tensorcli.core.urls import is_redacted
from tensorcli.ops.variables.origin import Origin
from tensorcli.storage.locations import is_stream

_REACH = 2
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": r"\\", "'": r"\'"}


def _escaped(letter: str) -> str:
    if letter in _ESCAPES or letter.isprintable():
        return _ESCAPES.get(letter, letter)
    try:
        data = os.fsencode(letter)
    except UnicodeError:
        data = letter.encode(errors="surrogatepass")
    return "".join(f"\\{byte:03o}" for byte in data)


def shell_words(words: Iterable[str]) -> str:
    """One printable line that a shell reads back as these words. Only $'...' can spell a newline so."""
    return " ".join(
        shlex.quote(word) if word.isprintable() else f"$'{''.join(map(_escaped, word))}'" for word in words
    )


def as_argument(address: str) -> str:
    """An address as a command's argument.

    A file whose name starts with a dash must not look like an option.
    """
    return f"./{address}" if address.startswith("-") else address


def number_list(numbers: Sequence[int | str]) -> str:
    return ",".join(map(str, numbers)) or "()"


def can_be_named(source: Origin) -> bool:
    """Whether another command could name this input.

    It cannot name a pipe, an array, a URL that had secrets, or positions that no slice selects.
    """
    container = source.node.container
    return not (
        source.scattered_axes
        or container.is_in_memory
        or is_stream(container.path)
        or is_redacted(container.path)
    )


def own_options(source: Origin) -> dict[str, str]:
    """The options that describe this input, and that take `N=`."""
    described, layout = source.description, source.description.layout
    texts = {key: str(part) for key, part in layout.parts().items()}
    if layout.geometry.padding is not None:
        texts["padding"] = number_list(layout.geometry.padding)
    if layout.geometry.valid is not None:
        texts["valid"] = ",".join(
            f"{start}:{'' if stop == TO_THE_END else stop}" for start, stop in layout.geometry.valid
        )
    if described.scaling is not None and source.encoding.operands:
        keys = ("scale", "zero_point", "scale_axis", "scale_block")
        given = zip(keys, described.scaling, strict=True)
        texts |= {
            key: number_list(part) if isinstance(part, tuple) else str(part)
            for key, part in given
            if part is not None
        }
    # Among many tensors these two options skip those that they do not fit, but for a single one they would
    # fail.
    if described.view is not None and source.buffer is not source.source:
        texts["view"] = dtype_text(described.view)
    if described.field and source.source.dtype.names:
        texts["field"] = described.field
    needed = source.node.container.needed_flags
    options = {f"--{key.replace('_', '-')}": text for key, text in texts.items()}
    return options | dict(zip(needed[::2], needed[1::2], strict=True))


def shared_flags(source: Origin) -> list[str]:
    """The options that describe all inputs at once."""
    described = source.description
    flags = ["--region", described.region] if described.region else []
    return flags + (["--stored"] if described.stored else []) + (["--decode"] if described.decode else [])


def describing_flags(source: Origin) -> list[str]:
    return [*(word for option in own_options(source).items() for word in option), *shared_flags(source)]


def address_of_part(source: Origin, parts: Sequence[int | slice]) -> str:
    """The address of a part of what is selected already, with an entry of `parts` for each of its axes."""
    if source.scattered_axes:
        # The selection cannot be written as an index.
        return source.address
    remaining = iter(parts)
    picked: list[int | range | None] = []
    for item in source.selection:
        if isinstance(item, int):
            picked.append(item)
        else:
            part = next(remaining)
            picked += [] if item is None else [item[part]]
            if item is None and isinstance(part, slice):
                picked.append(None)
    return source.address_with(format_selection(tuple(picked)) or None)


def print_command_around(source: Origin, index: Index) -> str | None:
    if not can_be_named(source):
        return None
    leading = len(index) - 2 - (source.layout.geometry.channels is not None)
    parts = [
        at if axis < leading else slice(max(0, at - _REACH), at + _REACH + 1) for axis, at in enumerate(index)
    ]
    # Without --all, a narrow terminal would leave out the middle column, which is the one that matters.
    words = [as_argument(address_of_part(source, parts)), *describing_flags(source)]
    return shell_words(["tensorcli", "print", *words, "--precision", "full", "--all"])
