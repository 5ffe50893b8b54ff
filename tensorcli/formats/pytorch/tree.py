"""From the objects of a pickle to groups, tensors and plain values, within limits on depth and size.

A pickle can hold one object many times, and an object can hold itself. Each is looked at once here, so
that the size of the whole tree is known before any of it is written out.
"""

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Unreadable
from tensorcli.formats.pytorch.numpy_values import described_array, numpy_scalar, stored_bytes
from tensorcli.formats.pytorch.parts import (
    MAX_DEPTH,
    SCALARS,
    VALUE_BYTES,
    Branch,
    Members,
    Part,
    as_group,
    branch_part,
    with_few_groups,
)
from tensorcli.formats.pytorch.pickles import (
    DICT,
    Global,
    Instance,
    LongString,
    beyond_limit,
    damaged,
    is_bare_dict,
)
from tensorcli.formats.pytorch.plain_data import PlainDataReader
from tensorcli.formats.pytorch.storages import Buffer, Saved
from tensorcli.formats.pytorch.tensors import TensorDescription, described_tensor, whole_buffer

# Written out in full, a pickle may take this many bytes, plus a multiple of its own size.
FREE_BYTES = 64 << 20
MAX_GROWTH = 64
_MAX_ATTRIBUTE_BYTES = 1 << 20
_DICTS = frozenset([DICT, "collections.OrderedDict", "collections.defaultdict", "collections.Counter"])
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


def _branch(members: Members, *, is_module: bool = False) -> Part:
    return branch_part(Branch(members, is_module))


def _text(text: str | bytes) -> Part:
    return Part(text, characters=len(text))


def _inert(reason: str) -> Part:
    return Part(Unreadable(reason), characters=len(reason))


def _tensor(described: TensorDescription) -> Part:
    return Part(described, characters=len(described.shape or ()), has_tensors=True)


class _Interpreter:
    def __init__(self, pickle_bytes: int) -> None:
        self._limit = FREE_BYTES + MAX_GROWTH * min(pickle_bytes, FREE_BYTES)
        self._spent = 0
        # By id, with the object, so that no other can take its id.
        self._seen: dict[int, tuple[Any, Part]] = {}
        self._depth = 0
        self._histories = PlainDataReader(min(pickle_bytes, FREE_BYTES), self.part, self._key)

    def _spend(self, size: int) -> None:
        self._spent += size
        self.check(self._spent, self._depth)

    def check(self, size: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise beyond_limit(f"nests deeper than the limit of {MAX_DEPTH} levels")
        if size > self._limit:
            raise beyond_limit(f"repeats its objects until they pass the limit of {self._limit >> 20} MiB")

    def part(self, value: Any) -> Part:
        if type(value) in SCALARS:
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
            self._seen[id(value)] = value, with_few_groups(part)
        return self._seen[id(value)][1]

    def _new_part(self, value: Any) -> Part:
        if history := self._histories.part(value):
            self._spend(history.size)
            return history
        if is_bare_dict(value):
            return _branch(self._members(value.pairs()))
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

    def _sequence(self, items: Sequence[Any]) -> Part:
        self._spend(len(items) * VALUE_BYTES)
        if SCALARS.issuperset(map(type, items)):
            return Part(list(items), 1 + len(items), depth=1)
        parts = list(map(self.part, items))
        group = branch_part(
            Branch([(str(number), part) for number, part in enumerate(parts)], is_sequence=True)
        )
        if any(isinstance(part.value, Branch | TensorDescription) for part in parts):
            return group
        return group._replace(value=[part.value for part in parts])

    def _key(self, key: Any) -> str:
        if isinstance(key, str):
            return key
        if type(key) is int:
            self._spend(len(text := str(key)))
            return text
        part = self.part(key)
        self._spend(part.size)
        if isinstance(part.value, bytes):
            return part.value.decode(errors="backslashreplace")
        if isinstance(part.value, list):
            return ",".join(map(str, part.value))
        return (
            "object" if isinstance(part.value, Branch | TensorDescription | Unreadable) else str(part.value)
        )

    def _members(self, pairs: list[tuple[Any, Any]]) -> Members:
        self._spend(len(pairs) * VALUE_BYTES)
        return [(self._key(key), self.part(value)) for key, value in pairs]

    def _recognised(self, call: Instance) -> Part | None:
        """A tensor, an array, or a plain value that is pickled as a call."""
        maker, args = call.maker, call.args
        self._spend(len(args) * VALUE_BYTES)
        if maker == "torch._utils._rebuild_parameter_with_state" and args:
            return self._with_fields(self.part(args[0]), args[-1])
        if maker in _WRAPPERS and args:
            return self.part(args[0])
        if (tensor := described_tensor(call)) is not None:
            return _tensor(tensor)
        if isinstance(array := described_array(call), TensorDescription):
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
        """A subclass that only wraps other tensors is the group of those."""
        if call.maker.endswith("_rebuild_wrapper_subclass"):
            by_name = {key: value for key, value in fields_of(state) if isinstance(key, str)}
            if "_local_tensor" in by_name and (whole := described_tensor(call)):
                return self._distributed(whole, self.part(by_name["_local_tensor"]), by_name.get("_spec"))
            inner = _branch(self._members(fields_of(state)))
            if inner.has_tensors:
                return inner
        return self._with_fields(self.part(call), state)

    def _distributed(self, whole: TensorDescription, local: Part, spec: Any) -> Part:
        """A DTensor is saved as the part that one rank has. That is the tensor only if it is all of it."""
        placements = next(
            (value for key, value in fields_of(getattr(spec, "state", None)) if key == "placements"), None
        )
        is_final = isinstance(placements, tuple) and all(
            isinstance(each, Instance) and _class(each).endswith(("Shard", "Replicate"))
            for each in placements
        )
        if is_final and isinstance(local.value, TensorDescription) and local.value.shape == whole.shape:
            return local
        error = TensorError(
            "it is a DTensor, of which the file has only the part that one rank held",
            "Save its full_tensor(), or save with torch.distributed.checkpoint and name that folder.",
        )
        return _tensor(whole._replace(source=error))

    def _with_fields(self, tensor: Part, state: Any) -> Part:
        fields = _with_tensors(self._members(fields_of(state)), ())
        if not fields:
            return tensor
        members = [("", tensor), *((f".{name}", part) for name, part in fields)]
        return _branch(members)._replace(value=Branch(members, is_tensor=True))

    def _object(self, call: Instance) -> Part:
        """A container, a module, or an unknown object, of which only the tensors can be read."""
        fields, entries = fields_of(call.state), call.pairs() or _entries_in_arguments(call)
        self._spend(len(fields) * VALUE_BYTES)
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


def fields_of(state: Any) -> list[tuple[Any, Any]]:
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


def interpreted(saved: Saved) -> Part:
    """What was saved: a tensor, a group or a plain value."""
    interpreter = _Interpreter(saved.pickle_bytes)
    root, constants = interpreter.part(saved.value), interpreter.part(saved.constants).value
    if not isinstance(constants, Branch):
        return root
    # As the archive's code calls them.
    named = [(f"CONSTANTS.c{key}", part) for key, part in constants.members]
    branch = as_group(root)
    return root._replace(value=branch._replace(members=branch.members + named))
