"""A fast path for a long list or dict that holds no tensor, such as the history of a training run."""

from collections.abc import Callable
from typing import Any

from tensorcli.core import interrupts
from tensorcli.formats.pytorch.parts import MAX_DEPTH, MOST_PLAIN_GROUPS, SCALARS, Branch, Part
from tensorcli.formats.pytorch.pickles import Instance, is_bare_dict


class _NotPlainError(Exception):
    """The value needs the general path, which handles tensors, shared objects and cycles."""


class PlainDataReader:
    """Reads plain data. It is fast because, unlike the general path, it does not track shared objects."""

    def __init__(self, pickle_bytes: int, other: Callable[[Any], Part], key: Callable[[Any], str]) -> None:
        self._other, self._key = other, key
        # A pickle has no more values than bytes, unless it repeats its objects.
        self._values_left = pickle_bytes
        self._characters = self._dicts = self._depth = 0
        self._is_busy = False

    def part(self, value: Any) -> Part | None:
        """The whole value as one attribute, or None if it is not plain data."""
        items = value.entries if is_bare_dict(value) else value if type(value) in (list, tuple) else ()
        if len(items) < MOST_PLAIN_GROUPS or self._is_busy:
            return None
        before, self._characters, self._dicts, self._depth = self._values_left, 0, 0, 0
        self._is_busy = True
        try:
            plain = self._plain(value, 1)
        except _NotPlainError:
            return None
        finally:
            self._is_busy = False
        if self._dicts <= MOST_PLAIN_GROUPS:
            return None
        return Part(plain, 1 + before - self._values_left, self._characters, self._depth)

    def _plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self._characters += len(value)
            return value
        is_dict = kind is Instance and is_bare_dict(value)
        if not (is_dict or kind is list or kind is tuple):
            return self._leaf(value, depth)
        if is_dict and not value.entries:
            self._dicts += 1
            return {}
        items = value.entries[1::2] if is_dict else value
        self._values_left -= len(items)
        if self._values_left < 0 or depth > MAX_DEPTH:
            raise _NotPlainError
        if depth > self._depth:
            self._depth = depth
        if not SCALARS.issuperset(map(type, items)):
            items = [each if type(each) in SCALARS else self._plain(each, depth + 1) for each in items]
        return self._dict(value, items) if is_dict else list(items)

    def _dict(self, stored: Instance, values: Any) -> dict[str, Any]:
        self._dicts += 1
        if not self._dicts % 4096:
            interrupts.checkpoint()
        keys = [key if type(key) is str else self._key(key) for key in stored.entries[::2]]
        self._characters += sum(map(len, keys))
        if len(by_key := dict(zip(keys, values, strict=True))) < len(keys):
            raise _NotPlainError
        return by_key

    def _leaf(self, value: Any, depth: int) -> Any:
        part = self._other(value)
        if part.has_tensors or isinstance(part.value, Branch):
            raise _NotPlainError
        self._values_left -= part.values - 1
        self._characters += part.characters
        self._depth = max(self._depth, depth - 1 + part.depth)
        return part.value
