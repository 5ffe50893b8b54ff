"""The stand-in's array, and the one path by which NumPy computes for it."""

import numpy as np

from tests.standin import quirks
from tests.standin.device import Allocation, OutOfMemoryError, gpu, root_of

SCALARS = (bool, int, float, complex, np.generic)
# For each method: the parameters that it takes, in CuPy's order.
REDUCTIONS = {
    **dict.fromkeys(("sum", "prod", "mean"), "axis dtype out keepdims"),
    **dict.fromkeys(("min", "max", "any", "all"), "axis out keepdims"),
    **dict.fromkeys(("cumsum", "cumprod"), "axis dtype out"),
}
# The size of what these give depends on the values, so the host waits to learn it.
SIZED_BY_VALUES = ("flatnonzero", "nonzero", "bincount")
MOVES = {"copy": "order", "ravel": "order", "flatten": "order", "squeeze": "axis", "repeat": "repeats axis"}
OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "lshift": "left_shift",
    "rshift": "right_shift",
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
}
PLAIN_OPERATORS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "neg": "negative",
    "pos": "positive",
    "abs": "absolute",
    "invert": "invert",
}
# For floats, CuPy rounds the quotient first. So 1 // 0.1 is 10, and 1 % inf is NaN.
ROUGH_DIVISIONS = {
    "floor_divide": lambda x, y: ufunc("floor")(x / y),
    "remainder": lambda x, y: x - x // y * y,
}


def supported(dtype):
    dtype = np.dtype(dtype)
    if dtype.char not in "?bBhHiIlLqQefdFD" or not dtype.isnative or dtype.type.__module__ != "numpy":
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def flushed(values):
    """With float32 subnormals as zeros, as CuPy's kernels take and give them."""
    if not isinstance(values, np.ndarray | np.generic) or values.dtype.char not in "fF":
        return values
    values = np.array(values)
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        np.multiply(part, 0, out=part, where=np.abs(part) < 2.0**-126)
    return values


def cast(values, dtype, order="K"):
    if values.dtype.kind == "f" and dtype.kind in "iu":
        # The device saturates where x86 gives the lowest integer.
        info = np.iinfo(dtype)
        wide = values.astype(np.float64)
        inside = np.where((wide > info.min) & (wide < info.max), wide, 0).astype(dtype, order=order)
        low, high = dtype.type(info.min), dtype.type(info.max)
        return np.where(wide <= info.min, low, np.where(wide >= info.max, high, inside))
    if dtype == np.float16:
        values = values.astype(np.float32)
    return values.astype(dtype, order=order)


def _unwrap(value, owners, moves):
    if isinstance(value, ndarray):
        owners[id(root_of(value._host))] = value._memory
        return value._read() if moves else flushed(value._read())
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, np.generic):
        supported(value.dtype)
    if type(value) in (tuple, list):
        return type(value)(_unwrap(part, owners, moves) for part in value)
    return value


def run(name, function, *arguments, moves=False, out=None, **keywords):
    """Call NumPy on the host arrays under device arrays, as one kernel."""
    owners = {}
    name, function = quirks.kernel(name, function, arguments)

    def wrap(value):
        value = np.asarray(value)
        memory = owners.get(id(root_of(value)))
        if memory is None:
            gpu.launch(name)
        return ndarray(value if moves or memory else flushed(value), memory)

    with np.errstate(all="ignore"):
        keywords = {key: _unwrap(value, owners, moves) for key, value in keywords.items()}
        result = function(*_unwrap(arguments, owners, moves), **keywords)
        result = tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)
    if name in SIZED_BY_VALUES:
        gpu.thread.stream.synchronize()
    if out is None:
        return result
    np.copyto(out._write(), result._host, casting="same_kind")
    return out


def bind(name, parameters, arguments, keywords):
    """The arguments by name, if CuPy takes them."""
    names = parameters.split()
    if len(arguments) > len(names) or not set(keywords) <= set(names[len(arguments) :]):
        raise TypeError(f"{name} takes only: {parameters}")
    return {**dict(zip(names, arguments, strict=False)), **keywords}


class ufunc:
    def __init__(self, name):
        self.name = name

    def __call__(self, *operands, out=None, dtype=None):
        function = getattr(np, self.name)
        if len(operands) != function.nin or not all(isinstance(x, (ndarray, *SCALARS)) for x in operands):
            raise TypeError(f"Unsupported operands for {self.name}: {[type(x) for x in operands]}")
        kinds = [x.dtype for x in operands if isinstance(x, ndarray)]
        for number in operands:
            if type(number) is int and kinds and kinds[0].kind in "iu":
                # NumPy's comparisons take any Python integer. CuPy casts it to the array's type.
                kinds[0].type(number)
        if self.name in ROUGH_DIVISIONS and any(kind.kind == "f" for kind in kinds):
            return ROUGH_DIVISIONS[self.name](*operands)
        return run(self.name, function, *operands, out=out, dtype=dtype)

    def _method(self, array, kind, sums, products):
        if self.name not in ("add", "multiply"):
            raise NotImplementedError(f"`cupy_{self.name}.{kind}` is not supported yet")
        return getattr(array, sums if self.name == "add" else products)

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        return self._method(array, "reduce", "sum", "prod")(axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        return self._method(array, "accumulate", "cumsum", "cumprod")(axis, dtype, out)


def _arg_extreme(function, values, axis, keepdims):
    found = function(values, axis=axis, keepdims=keepdims)
    if values.dtype.kind != "f":
        return found
    # Of several NaNs, the device may give any.
    nans = np.flip(np.isnan(values), axis)
    last = (values.size if axis is None else values.shape[axis]) - 1 - nans.argmax(axis, keepdims=keepdims)
    return np.where(nans.any(axis, keepdims=keepdims), last, found)


def _order(values, axis):
    if values.dtype.kind == "f":
        # A radix sort puts NaNs with the sign bit first.
        return np.lexsort((values, ~(np.isnan(values) & np.signbit(values))), axis=axis)
    return np.argsort(values, axis, kind="stable")


def has_workspace(size):
    """CuPy 14.0 loses the error of Thrust's allocator, and the sort does nothing."""
    try:
        Allocation(size)
    except OutOfMemoryError:
        return False
    return True


class ndarray:
    # NumPy's functions raise, and its operators defer to this class.
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, memory=None):
        supported(host.dtype)
        self._host = host
        self._memory = memory or Allocation(host.nbytes)
        if memory is None:
            self._write()

    def _read(self):
        self._memory.use(self._host, writing=False)
        return self._host

    def _write(self):
        self._memory.use(self._host, writing=True)
        return self._host

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_function__(self, function, types, arguments, keywords):
        raise TypeError(f"numpy.{function.__name__} was given a device array")

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def _view(self, function):
        """Making a view touches no memory, so it needs no order among streams."""
        view = function(self._host)
        if root_of(view) is root_of(self._host):
            return ndarray(view, self._memory)
        return run("copy", function, self, moves=True)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, ndarray | np.ndarray | list) for part in parts):
            picked = run("getitem", np.ndarray.__getitem__, self, key, moves=True)
            if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
                gpu.thread.stream.synchronize()
            return picked
        return self._view(lambda host: host[parts if Ellipsis in parts else (*parts, ...)])

    def __setitem__(self, key, value):
        if not isinstance(value, (ndarray, *SCALARS)):
            raise TypeError(f"Unsupported type {type(value)} in an assignment")
        value = value.astype(self.dtype, copy=False)._read() if isinstance(value, ndarray) else value
        parts = key if isinstance(key, tuple) else (key,)
        gpu.launch("setitem")
        if any(isinstance(part, ndarray) for part in parts):
            self._write()[tuple(part._read() if isinstance(part, ndarray) else part for part in parts)] = (
                value
            )
            if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
                # CuPy counts a mask's true elements on the host.
                gpu.thread.stream.synchronize()
        else:
            self[key]._write()[...] = value

    def view(self, dtype):
        return self._view(lambda host: host.view(supported(dtype)))

    def reshape(self, *shape):
        return self._view(lambda host: host.reshape(*shape))

    def transpose(self, *axes):
        return self._view(lambda host: host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(lambda host: host.swapaxes(axis1, axis2))

    T = property(transpose)
    real = property(lambda self: self._view(np.real))
    imag = property(lambda self: self._view(np.imag))

    def astype(self, dtype, order="K", *, copy=True):
        dtype = supported(dtype)
        if dtype == self.dtype:
            same = run("copy", lambda host: host.astype(dtype, order, copy=copy), self, moves=True)
            return self if same._host is self._host else same
        return run("astype", lambda host: cast(host, dtype, order), self)

    def take(self, indices, axis=None):
        return run("take", lambda host, at: host.take(at, axis, mode="wrap"), self, indices, moves=True)

    def fill(self, value):
        self[...] = value

    def argmin(self, axis=None, *, keepdims=False):
        return run("argmin", lambda host: _arg_extreme(np.argmin, host, axis, keepdims), self)

    def argmax(self, axis=None, *, keepdims=False):
        return run("argmax", lambda host: _arg_extreme(np.argmax, host, axis, keepdims), self)

    def sort(self, axis=-1):
        if not self.flags.c_contiguous:
            raise NotImplementedError("Sorting non-contiguous array is not supported.")
        gpu.launch("sort")
        if has_workspace(2 * self.nbytes):
            self._write()[...] = np.take_along_axis(self._host, _order(self._host, axis), axis)

    def argsort(self, axis=-1):
        sorts = has_workspace(3 * self.nbytes + 16 * self.size)
        return run("argsort", lambda host: _order(host if sorts else host * 0, axis), self, moves=True)

    def set(self, arr):
        if type(arr) is not np.ndarray or arr.dtype != self.dtype or arr.shape != self.shape:
            raise TypeError("set needs a NumPy array of the same dtype and shape")
        if not self.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        self._write()[...] = arr
        gpu.launch("set pinned" if gpu.is_pinned(arr) else "set")
        if gpu.is_pinned(arr):
            gpu.thread.stream.copies.append((arr, arr.tobytes()))

    def get(self, *, out=None, blocking=True):
        out = np.empty(self.shape, self.dtype) if out is None else out
        if out.dtype != self.dtype or out.shape != self.shape:
            raise TypeError("get needs an array of the same dtype and shape")
        gpu.thread.stream.arrivals.append((out, self._read().copy()))
        gpu.thread.stream.is_busy = True
        out[...] = np.ones((), out.dtype)
        # A copy into memory that is not pinned always blocks.
        if blocking or not gpu.is_pinned(out):
            gpu.thread.stream.synchronize()
        return out


def _method(name, parameters, moves):
    def method(self, *arguments, **keywords):
        keywords = bind(name, parameters, arguments, keywords)
        return run(name, getattr(np.ndarray, name), self, moves=moves, **keywords)

    return method


def _add_operator(name, function):
    setattr(ndarray, f"__{name}__", lambda self, other: function(self, other))
    setattr(ndarray, f"__r{name}__", lambda self, other: function(other, self))
    setattr(ndarray, f"__i{name}__", lambda self, other: function(self, other, out=self))


for _name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "strides"):
    setattr(ndarray, _name, property(lambda self, name=_name: getattr(self._host, name)))
for _name in ("item", "tolist", "__bool__", "__int__", "__float__", "__complex__"):
    setattr(ndarray, _name, lambda self, name=_name: getattr(self.get(), name)())
for _name, _parameters in {**REDUCTIONS, **MOVES}.items():
    setattr(ndarray, _name, _method(_name, _parameters, _name in MOVES))
for _name, _function in OPERATORS.items():
    _add_operator(_name, ufunc(_function))
for _name, _function in PLAIN_OPERATORS.items():
    setattr(ndarray, f"__{_name}__", lambda *operands, function=_function: ufunc(function)(*operands))
