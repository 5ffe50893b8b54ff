"""What the objects of a pickle become, each with the size that it would have if written out in full."""

from typing import Any, NamedTuple

MAX_DEPTH = 100
SCALARS = frozenset([int, float, bool, type(None)])
# What a value counts for, beside its name and its text.
VALUE_BYTES = 64
# Beyond this many groups without tensors in one group, as in a training history, they become attributes.
MOST_PLAIN_GROUPS = 1000


class Part(NamedTuple):
    # A Branch, a Described, or the value of an attribute.
    value: Any
    # Of itself and all that it holds, when written out: the values, the characters, and the levels.
    values: int = 1
    characters: int = 0
    depth: int = 0
    has_tensors: bool = False
    # If it has no tensors: the groups that it would make.
    plain_groups: int = 0

    @property
    def size(self) -> int:
        return self.values * VALUE_BYTES + self.characters


Members = list[tuple[str, Part]]


class Branch(NamedTuple):
    members: Members
    # Modules inside a module are not groups: their names are joined with dots, as in its `state_dict`.
    is_module: bool = False
    # The same goes for a tensor that has others as its fields. It is listed before them.
    is_tensor: bool = False
    is_sequence: bool = False


def branch_part(branch: Branch) -> Part:
    values, characters, depth, has_tensors, plain_groups = 1, 0, 0, False, 1
    for key, part in branch.members:
        values += part.values
        characters += part.characters + (len(key) + 1) * part.values
        depth = max(depth, part.depth)
        has_tensors |= part.has_tensors
        plain_groups += part.plain_groups
    return Part(branch, values, characters, 1 + depth, has_tensors, 0 if has_tensors else plain_groups)


def _as_attribute(value: Any) -> Any:
    """A branch that has no tensors, as lists and dicts."""
    if not isinstance(value, Branch):
        return value
    if value.is_sequence:
        return [_as_attribute(part.value) for _, part in value.members]
    pairs = [(key, _as_attribute(part.value)) for key, part in value.members]
    by_key = dict(pairs)
    return by_key if len(by_key) == len(pairs) else list(map(list, pairs))


def with_few_groups(whole: Part) -> Part:
    branch = whole.value
    if not isinstance(branch, Branch) or branch.is_module or whole.values <= MOST_PLAIN_GROUPS:
        return whole
    if sum(part.plain_groups for _, part in branch.members) <= MOST_PLAIN_GROUPS:
        return whole
    if not whole.has_tensors:
        return whole._replace(value=_as_attribute(branch), plain_groups=0)
    members = [
        (key, part if part.has_tensors else Part(_as_attribute(part.value))) for key, part in branch.members
    ]
    return whole._replace(value=branch._replace(members=members))


def as_group(root: Part) -> Branch:
    is_group = isinstance(root.value, Branch) and not root.value.is_tensor
    return root.value if is_group else Branch([("value", root)])
