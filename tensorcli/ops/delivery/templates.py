"""An address with `{name}` or `{module}` in it, which names another tensor for each one that is computed."""

import os
import re
from contextlib import suppress

from tensorcli.core.address import is_pattern, name_matcher, normal_name, split_index
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import conceal
from tensorcli.formats import table
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.workspace import Workspace

_FIELD = re.compile(r"\{(name|module)\}")


def has_fields(text: str) -> bool:
    return _FIELD.search(text) is not None


def _starts_a_word(part: str, name: str) -> bool:
    places = (at for at in range(len(name)) if name.startswith(part, at))
    return any(not name[at - 1 : at].isalnum() for at in places)


class Template:
    """An address with fields. With no file before them, it names a tensor in the computed tensor's file."""

    def __init__(self, work: Workspace, text: str, number: int) -> None:
        self.work, self.text, self.number = work, conceal(text), number
        address = split_address(self.text)
        if address.name is not None or address.file.lower().removesuffix("/").endswith(
            table.known_suffixes()
        ):
            self._file: str | None = address.file
            self._name, self._index = split_index(address.name or "")
        else:
            self._file, (self._name, self._index) = None, split_index(self.text)
        # For each file, its tensors by name. Matching them here spares a search of the file for each miss.
        self._tensors: dict[str, dict[str, list[Selected]]] = {}
        self._found: dict[tuple[str, str], Selected | None] = {}
        # For each tensor that a `*` before a field has found, what the field stood for.
        self._claims: dict[str, str] = {}

    def _listed(self, file: str) -> dict[str, list[Selected]]:
        if file not in self._tensors:
            # Ignore --exclude here. It says what not to compute, which may be just what the template names.
            work = self.work._replace(reading=self.work.reading._replace(exclude=()))
            operand = work.select(file, self.number).with_links_followed()
            listed = self._tensors[file] = {}
            for each in operand.tensors():
                alone = each.match._replace(
                    kind="tensor", root=each.node.name, nodes=[each.node], index_text=self._index
                )
                listed.setdefault(each.name, []).append(each._replace(match=alone))
        return self._tensors[file]

    def _matches(self, owner: Selected) -> list[Selected]:
        fields = {"name": owner.name, "module": owner.name.rpartition(".")[0]}
        used = [fields[key] for key in _FIELD.findall(self.text)]
        if not all(used):
            return []

        def filled(text: str) -> str:
            return _FIELD.sub(lambda field: fields[field[1]], text)

        if self._file is not None and has_fields(self._file):
            is_there = os.path.lexists(filled(self._file))
            return self.work.select(filled(self.text), self.number).tensors() if is_there else []
        listed, name = self._listed(self._file or owner.node.container.path), normal_name(filled(self._name))
        if not is_pattern(self._name):
            return listed.get(name, [])
        matches = name_matcher(name)
        names = [each for each in listed if used[0] in each and matches(each)]
        for part in re.findall(r"\*(\{[^*?]*)", self._name):
            # `*{module}` is for a prefix such as `base_model.`, so the module `1` is not the end of `11`.
            names = [each for each in names if _starts_a_word(filled(part), each)]
            if len(names) == 1 and (other := self._claims.setdefault(names[0], used[0])) != used[0]:
                raise TensorError(
                    f"{self.text} matches '{names[0]}' for both '{other}' and '{used[0]}'",
                    "Write the prefix in place of the *.",
                )
        return [tensor for each in names for tensor in listed[each]]

    def find(self, owner: Selected) -> Selected | None:
        if (key := (owner.node.container.path, owner.name)) not in self._found:
            found = self._matches(owner)
            if len(found) > 1:
                raise TensorError(
                    f"{self.text} matches {len(found)} tensors for '{owner.name}', "
                    f"such as '{found[0].name}' and '{found[1].name}'",
                    "Make the pattern narrower.",
                )
            self._found[key] = found[0] if found else None
        return self._found[key]

    def require_all_placed(self, leading: Operand) -> None:
        """A tensor that fits the address and no name of the files in `leading` would make a merge partial."""
        # A bare `{name}` fits every tensor, and so does not say which were meant.
        if self._file not in self._tensors or _FIELD.fullmatch(self._name) or leading.names_one_tensor:
            return
        fits, unwanted = name_matcher(_FIELD.sub("**", self._name)), self.work.reading.exclude
        left = set(filter(fits, self._tensors[self._file]))
        left -= {name for pattern in unwanted for name in filter(name_matcher(pattern), left)}
        left -= {each.name for each in self._found.values() if each}
        work = self.work._replace(reading=self.work.reading._replace(exclude=()))
        for match in leading.matches if left else ():
            for owner in work.select(match.container.path, leading.number).with_links_followed().tensors():
                # A tensor that is not computed may have several matches.
                with suppress(TensorError):
                    left -= {each.name for each in self._matches(owner)}
        if left:
            raise TensorError(
                f"'{min(left)}' fits {self.text}, but goes with no tensor of {leading.text}",
                "Make the names agree with --rename, or leave it out with --exclude.",
            )

    def matches_nothing(self, example: Selected) -> TensorError:
        names = [name for listed in self._tensors.values() for name in listed]
        there = f", and the names there are like '{names[0]}'" if names else ""
        return TensorError(
            f"{self.text} matches nothing for any tensor",
            f"The names that are computed are like '{example.name}'{there}.",
        )
