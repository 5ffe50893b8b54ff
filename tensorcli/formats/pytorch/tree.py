"""From the objects of a pickle to groups, tensors and plain values, within limits on depth and size.

A pickle can hold one object many times, and an object can hold itself. Each is looked at once here, so
that the size of the whole tree is known before any of it is written out.
"""

import posixpath
from collections.abc import Iterable
from typing import Any, NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.nodes import Unreadable
from tensorcli.formats.pytorch.numpy_values import described_array, numpy_scalar, stored_bytes
from tensorcli.formats.pytorch.pickles import Global, Instance, LongString, beyond_limit, damaged
from tensorcli.formats.pytorch.storages import Buffer, Saved
from tensorcli.formats.pytorch.tensors import Described, described_tensor, whole_buffer

MAX_DEPTH = 100
# Written out in full, a pickle may take so many bytes, and so many times its own size more.
FREE_BYTES = 64 << 20
MAX_GROWTH = 64
# What a value counts for, beside its name and its text.
_VALUE_BYTES = 64
_MAX_ATTRIBUTE_BYTES = 1 << 20
_SCALARS = frozenset([int, float, bool, type(None)])
_DICTS = frozenset(
    ["builtins.dict", "collections.OrderedDict", "collections.defaultdict", "collections.Counter"]
)
_NAMESPACES = frozenset(["argparse.Namespace", "types.SimpleNamespace"])
_PATHS = frozenset(["Path", "PosixPath", "PurePosixPath", "WindowsPath", "PureWindowsPath"])
# Calls whose result has the values of their first argument.
_WRAPPERS = frozenset(
    [
        *(f"builtins.{name}" for name in ("set", "frozenset", "list", "tuple")),
        *(f"torch.jit._pickle.build_{name}list" for name in ("int", "double", "bool", "tensor")),
        "torch.jit._pickle.restore_type_tag",
        "torch.Size",
        "torch.nn.parameter.Parameter",
        "torch._utils._rebuild_parameter",
        "torch._utils._rebuild_device_tensor_from_cpu_tensor",
        "torch._utils._rebuild_device_tensor_from_numpy",
        "torch._utils._rebuild_xla_tensor",
    ]
)
# In the order in which `state_dict` takes them.
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
# A recurrent layer lists its parameters a second time.
_MODULE_CLUTTER = ("training", "_flat_weights", *_MODULE_PARTS)


class Part(NamedTuple):
    # A Branch, a Described, or the value of an attribute.
    value: Any
    # Of itself and all that it holds, when written out: the values, the characters, and the levels.
    values: int = 1
    characters: int = 0
    depth: int = 0
    has_tensors: bool = False

    @property
    def size(self) -> int:
        return self.values * _VALUE_BYTES + self.characters


Members = list[tuple[str, Part]]


class Branch(NamedTuple):
    members: Members
    # The modules inside a module are no groups: their names join with dots, as in its `state_dict`.
    is_module: bool = False
    # Nor is a tensor that has others as its fields. It comes first, and their names join with dots too.
    is_tensor: bool = False


def _branch(members: Members, *, is_module: bool = False) -> Part:
    return Part(
        Branch(members, is_module),
        1 + sum(part.values for _, part in members),
        sum(part.characters + (len(key) + 1) * part.values for key, part in members),
        1 + max((part.depth for _, part in members), default=0),
        any(part.has_tensors for _, part in members),
    )


def _text(text: str | bytes) -> Part:
    return Part(text, characters=len(text))


def _inert(reason: str) -> Part:
    return Part(Unreadable(reason), characters=len(reason))


def _tensor(described: Described) -> Part:
    return Part(described, characters=len(described.shape or ()), has_tensors=True)


class _Interpreter:
    def __init__(self, pickle_bytes: int) -> None:
        self._limit = FREE_BYTES + MAX_GROWTH * min(pickle_bytes, FREE_BYTES)
        self._spent = 0
        # By id, with the object, so that no other can take its id.
        self._seen: dict[int, tuple[Any, Part]] = {}
        self._depth = 0

    def _spend(self, size: int) -> None:
        self._spent += size
        self.check(self._spent, self._depth)

    def check(self, size: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise beyond_limit(f"nests deeper than the limit of {MAX_DEPTH} levels")
        if size > self._limit:
            raise beyond_limit(f"repeats its objects until they pass the limit of {self._limit >> 20} MiB")

    def part(self, value: Any) -> Part:
        if type(value) in _SCALARS:
            return Part(value)
        if isinstance(value, str | bytes):
            return _text(value)
        if id(value) not in self._seen:
            interrupts.checkpoint()
            self._seen[id(value)] = value, _inert("it holds itself")
            self._depth += 1
            self._spend(0)
            part = self._new_part(value)
            self._depth -= 1
            self.check(part.size, part.depth)
            self._seen[id(value)] = value, part
        return self._seen[id(value)][1]

    def _new_part(self, value: Any) -> Part:
        if isinstance(value, Instance):
            return self._recognised(value) or self._object(value)
        if isinstance(value, Buffer):
            return _tensor(whole_buffer(value))
        if isinstance(value, Global):
            return _text(value.name)
        if isinstance(value, LongString):
            return self._long_string(value)
        return self._sequence(value)

    def _long_string(self, string: LongString, *, as_bytes: bool = False) -> Part:
        if string.size > _MAX_ATTRIBUTE_BYTES:
            return _inert(f"a string of {string.size} bytes")
        self._spend(string.size)
        try:
            text = string.read()
            return _text(text.encode("latin-1") if as_bytes and isinstance(text, str) else text)
        except UnicodeError as error:
            raise damaged(f"the string at byte {string.offset} of its pickle is not text") from error

    def _sequence(self, items: list[Any] | tuple[Any, ...]) -> Part:
        self._spend(len(items) * _VALUE_BYTES)
        if _SCALARS.issuperset(map(type, items)):
            return Part(list(items), 1 + len(items), depth=1)
        parts = list(map(self.part, items))
        group = _branch([(str(number), part) for number, part in enumerate(parts)])
        if any(isinstance(part.value, Branch | Described) for part in parts):
            return group
        return group._replace(value=[part.value for part in parts])

    def _key(self, key: Any) -> str:
        if isinstance(key, str):
            return key
        part = self.part(key)
        self._spend(part.size)
        if isinstance(part.value, bytes):
            return part.value.decode(errors="backslashreplace")
        if isinstance(part.value, list):
            return ",".join(map(str, part.value))
        return "object" if isinstance(part.value, Branch | Described | Unreadable) else str(part.value)

    def _members(self, pairs: list[tuple[Any, Any]]) -> Members:
        self._spend(len(pairs) * _VALUE_BYTES)
        return [(self._key(key), self.part(value)) for key, value in pairs]

    def _recognised(self, call: Instance) -> Part | None:
        """A tensor, an array, or a plain value that is pickled as a call."""
        maker, args = call.maker, call.args
        self._spend(len(args) * _VALUE_BYTES)
        if maker == "torch._utils._rebuild_parameter_with_state" and args:
            return self._with_fields(self.part(args[0]), args[-1])
        if maker in _WRAPPERS and args:
            return self.part(args[0])
        if (tensor := described_tensor(call)) is not None:
            return _tensor(tensor)
        if isinstance(array := described_array(call), Described):
            # Small ones are held in memory.
            self._spend(min(array.stored_bytes or 0, 4096))
            return _tensor(array)
        if array is not None:
            return self.part(array)
        if (scalar := numpy_scalar(call)) is not None:
            return _text(scalar) if isinstance(scalar, str | bytes) else Part(scalar)
        if isinstance(data := stored_bytes(call), LongString):
            return self._long_string(data, as_bytes=True)
        if data is not None:
            self._spend(len(data))
            return _text(data)
        return self._known_class(call)

    def _known_class(self, call: Instance) -> Part | None:
        maker, args = call.maker, call.args
        match maker, args:
            case "torch._tensor._rebuild_from_type_v2" | "torch._tensor._rebuild_from_type", (
                Global(inner),
                _,
                tuple(inner_args),
                state,
            ):
                return self._subclass(Instance(inner, inner_args), state)
            case "torch.nn.parameter.Parameter" | "torch.autograd.variable.Variable", ():
                # Before PyTorch 0.4.
                return self.part(call.state[0]) if isinstance(call.state, tuple) and call.state else None
            case "builtins.complex", (float(real), float(imaginary)):
                return Part(complex(real, imaginary))
            case "torch.device", (str(kind), int(number)):
                return _text(f"{kind}:{number}")
            case "torch.device", (str(kind),):
                return _text(kind)
        is_path = maker.startswith("pathlib.") and maker.rpartition(".")[2] in _PATHS
        if is_path and 0 < len(args) < MAX_DEPTH and all(isinstance(each, str) for each in args):
            self._spend(sum(map(len, args)))
            return _text(posixpath.join(*args))
        return None

    def _subclass(self, call: Instance, state: Any) -> Part:
        """A subclass that only wraps other tensors, as DTensor does, is the group of those."""
        if call.maker.endswith("_rebuild_wrapper_subclass"):
            inner = _branch(self._members(_fields(state)))
            if inner.has_tensors:
                return inner
        return self._with_fields(self.part(call), state)

    def _with_fields(self, tensor: Part, state: Any) -> Part:
        fields = _with_tensors(self._members(_fields(state)), ())
        if not fields:
            return tensor
        members = [("", tensor), *((f".{name}", part) for name, part in fields)]
        return _branch(members)._replace(value=Branch(members, is_tensor=True))

    def _object(self, call: Instance) -> Part:
        """A container, a module, or an unknown object, of which only the tensors can be read."""
        fields, entries = _fields(call.state), call.pairs() or _entries_in_arguments(call)
        self._spend(len(fields) * _VALUE_BYTES)
        if entries or call.maker in _DICTS:
            members = self._members(entries)
            # Some subclasses of dict keep each entry as a field too.
            keys = {key for key, _ in members}
            return _branch(members + _with_tensors(self._members(fields), keys))
        if call.items or call.maker == "collections.deque":
            return self.part(call.items)
        by_name = {key: value for key, value in fields if isinstance(key, str)}
        if "_parameters" in by_name or (call.maker.startswith("__torch__.") and fields):
            return self._module(by_name)
        if _class(call) in _NAMESPACES:
            return _branch(self._members(fields))
        state = _branch(self._members(fields)) if fields else self.part(call.state)
        args = self.part(call.args)
        if state.has_tensors and args.has_tensors:
            return _branch([("args", args), ("state", state)])
        return next((part for part in (state, args) if part.has_tensors), _inert(f"a pickled {_class(call)}"))

    def _module(self, fields: dict[str, Any]) -> Part:
        registered = [
            pair
            for part in map(fields.get, _MODULE_PARTS)
            if isinstance(part, Instance)
            for pair in part.pairs() or _entries_in_arguments(part)
        ]
        others = self._members([pair for pair in fields.items() if pair[0] not in _MODULE_CLUTTER])
        members = self._members(registered) + [
            (key, part) for key, part in others if part.has_tensors or not key.startswith("_")
        ]
        kept = [(key, part) for key, part in members if not isinstance(part.value, Unreadable | None)]
        return _branch(kept, is_module=True)


def _with_tensors(members: Members, taken: Iterable[str]) -> Members:
    return [(key, part) for key, part in members if part.has_tensors and key not in taken]


def _class(call: Instance) -> str:
    match call:
        case Instance("copyreg._reconstructor" | "copyreg.__newobj__", (Global(name), *_)):
            return name
    return call.maker


def _fields(state: Any) -> list[tuple[Any, Any]]:
    """An object's `__dict__` and slots, if that is what its state is."""
    parts = state if isinstance(state, tuple) and len(state) == 2 else (state,)
    if all(part is None or (isinstance(part, Instance) and part.maker in _DICTS) for part in parts):
        return [pair for part in parts if part is not None for pair in part.pairs()]
    return []


def _entries_in_arguments(call: Instance) -> list[tuple[Any, Any]]:
    match call:
        case Instance("collections.OrderedDict", (list(pairs),)):
            # As Python 2 wrote it.
            if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
                raise damaged("an OrderedDict holds something other than pairs")
            return pairs
        case Instance("collections.Counter", (Instance() as entries,)):
            return entries.pairs()
        case Instance("copyreg._reconstructor", (_, Global("builtins.dict"), Instance() as entries)):
            return entries.pairs()
    return []


def interpreted(saved: Saved) -> Described | Branch:
    """A bare tensor, or the root group."""
    interpreter = _Interpreter(saved.pickle_bytes)
    root, constants = interpreter.part(saved.value), interpreter.part(saved.constants).value
    if isinstance(root.value, Described):
        return root.value
    branch = root.value
    if not isinstance(branch, Branch) or branch.is_tensor:
        branch = Branch([("value", root)])
    if not isinstance(constants, Branch):
        return branch
    # As the archive's code calls them.
    named = [(f"CONSTANTS.c{key}", part) for key, part in constants.members]
    return branch._replace(members=branch.members + named)
