"""Rules that change names, written as for sed: `s/PATTERN/REPLACEMENT/FLAGS`."""

import re
from typing import NamedTuple

from tensorcli.core.errors import TensorError

_FORM = r"Write it as 's/OLD/NEW/', such as 's/^module\.//'."


class RenameRule(NamedTuple):
    # As it was typed.
    text: str
    pattern: re.Pattern[str]
    # Literal text, and the numbers of the pattern's groups.
    replacement: tuple[str | int, ...]
    replaces_all: bool

    def _expand(self, found: re.Match[str]) -> str:
        return "".join(part if isinstance(part, str) else found[part] or "" for part in self.replacement)

    def apply(self, name: str) -> str:
        return self.pattern.sub(self._expand, name, count=0 if self.replaces_all else 1)


def _replacement(text: str, pattern: re.Pattern[str], rule: str) -> tuple[str | int, ...]:
    parts: list[str | int] = []
    for token in re.findall(r"\\g<\w+>|\\.|\$\{?[0-9]|.", text, re.S):
        if token.startswith("$") and len(token) > 1:
            raise TensorError(
                f"the rule '{rule}' has {token}", rf"Write a group as \{token[-1]}, and a dollar sign as \$."
            )
        if found := re.fullmatch(r"\\([0-9])|\\g<(\w+)>", token):
            group = found[1] or found[2]
            number = int(group) if group.isdecimal() else pattern.groupindex.get(group)
            if number is None or number > pattern.groups:
                raise TensorError(
                    f"the rule '{rule}' uses {token}, and its pattern has no such group",
                    "A group is in plain brackets, with no backslash before them.",
                )
            parts.append(number)
        elif re.fullmatch(r"\\[A-Za-z]", token):
            raise TensorError(f"the rule '{rule}' has {token} in its new name", "Leave the backslash out.")
        else:
            parts.append(0 if token == "&" else token[-1])
    return tuple(parts)


def parse_rule(text: str) -> RenameRule:
    delimiter = text[1:2]
    if not text.startswith("s") or not delimiter or delimiter.isalnum() or delimiter == "\\":
        raise TensorError(f"'{text}' is not a rule", _FORM)
    mark = re.escape(delimiter)
    part = rf"((?:\\.|[^\\{mark}])*)"
    if not (found := re.fullmatch(f"s{mark}{part}{mark}{part}{mark}([gi]*)", text, re.S)) or not found[1]:
        raise TensorError(
            f"'{text}' is not a rule",
            f"{_FORM} The flags are g and i. For names with a slash, take another mark: 's|a/b|c|'.",
        )
    try:
        pattern = re.compile(found[1], re.I if "i" in found[3] else 0)
    except (re.error, OverflowError) as error:
        raise TensorError(
            f"the pattern of '{text}' is not a regular expression: {error}",
            "Put a backslash before each . ( [ + * that stands for itself.",
        ) from error
    return RenameRule(text, pattern, _replacement(found[2], pattern, text), "g" in found[3])
