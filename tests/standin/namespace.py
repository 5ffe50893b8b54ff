"""The modules `cupy` and `cupyx`. To add a name, list it here: a test checks it against the real CuPy."""

from types import SimpleNamespace

import numpy as np

from tests.standin import device
from tests.standin.array import REDUCTIONS, SCALARS, bind, ndarray, run, supported, ufunc
from tests.standin.device import gpu
from tests.standin.kernels import RawModule

UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor
    cbrt ceil conj conjugate copysign cos cosh divide equal exp exp2 expm1 floor floor_divide fmax fmin fmod
    greater greater_equal hypot invert isfinite isinf isnan left_shift less less_equal log log10 log1p log2
    logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive
    power remainder right_shift rint sign signbit sin sinh sqrt square subtract tan tanh true_divide trunc
"""
# The parameters that each function takes, in CuPy's order.
COMPUTING = {
    **{name: f"a {parameters}" for name, parameters in REDUCTIONS.items()},
    "arange": "start stop step dtype",
    "bincount": "x weights minlength",
    "clip": "a a_min a_max",
    "count_nonzero": "a axis",
    "flatnonzero": "a",
    "matmul": "x1 x2",
    "nonzero": "a",
    "searchsorted": "a v side",
}
MOVING = {
    "ascontiguousarray": "a",
    "broadcast_to": "array shape",
    "concatenate": "tup axis",
    "expand_dims": "a axis",
    "flip": "a axis",
    "full": "shape fill_value dtype",
    "full_like": "a fill_value dtype",
    "moveaxis": "a source destination",
    "ones": "shape dtype",
    "ones_like": "a dtype",
    "real": "val",
    "imag": "val",
    "stack": "tup axis",
    "take": "a indices axis",
    "take_along_axis": "a indices axis",
    "zeros": "shape dtype",
    "zeros_like": "a dtype",
}


def _function(name, parameters):
    def function(*arguments, **keywords):
        bound = bind(name, parameters, arguments, keywords)
        if any(
            not isinstance(bound[key], ndarray)
            for key in ("a", "x", "x1", "x2", "array", "val")
            if key in bound
        ):
            raise TypeError(f"{name} needs a device array")
        return run(name, getattr(np, name), *arguments, moves=name in MOVING, **keywords)

    return function


def empty(shape, dtype=float):
    host = np.empty(shape, supported(dtype))
    host.reshape(-1).view(np.uint8)[...] = 1 if host.dtype == bool else 0xA5
    return ndarray(host)


def empty_like(prototype, dtype=None):
    return empty(prototype.shape, prototype.dtype if dtype is None else dtype)


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    return ndarray(np.array(a, dtype))


def where(condition, x, y):
    if not isinstance(condition, ndarray) or not all(
        isinstance(side, (ndarray, *SCALARS)) for side in (x, y)
    ):
        raise TypeError("where needs device arrays or scalars")
    for number, other in ((x, y), (y, x)):
        if type(number) is int and isinstance(other, ndarray) and other.dtype.kind in "iu":
            # NumPy's `where` wraps an integer that does not fit. CuPy's raises.
            other.dtype.type(number)
    return run("where", np.where, condition.astype(bool, copy=False), x, y, moves=True)


class _frexp(ufunc):
    def __call__(self, x):
        return tuple(run("frexp", lambda host, part=part: np.frexp(host)[part], x) for part in (0, 1))


def sort(a, axis=-1):
    copy = a.copy()
    copy.sort(axis)
    return copy


def empty_pinned(shape, dtype=float):
    host = np.empty(shape, dtype)
    gpu.pinned[id(host)] = host
    gpu.pinned_allocations += 1
    return host


def _runtime(answer):
    if gpu.status:
        raise device.CUDARuntimeError(gpu.status)
    return answer


class Device:
    def __init__(self, device):
        self.number = device

    def use(self):
        gpu.thread.device = _runtime(self.number)


cupy = SimpleNamespace(
    __version__="14.0.0",
    **{name: ufunc(name) for name in UFUNCS.split()},
    **{name: _function(name, parameters) for name, parameters in {**COMPUTING, **MOVING}.items()},
    **{
        function.__name__: function
        for function in (ndarray, RawModule, empty, empty_like, asarray, where, sort)
    },
    frexp=_frexp("frexp"),
    argmin=lambda a, axis=None, *, keepdims=False: a.argmin(axis, keepdims=keepdims),
    argmax=lambda a, axis=None, *, keepdims=False: a.argmax(axis, keepdims=keepdims),
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    cuda=SimpleNamespace(
        Device=Device,
        Event=device.Event,
        Stream=device.Stream,
        get_current_stream=lambda: gpu.thread.stream,
        driver=SimpleNamespace(CUDADriverError=device.CUDADriverError),
        memory=SimpleNamespace(OutOfMemoryError=device.OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=device.CUDARuntimeError,
            getDeviceCount=lambda: _runtime(gpu.devices),
            getDeviceProperties=lambda device: _runtime({"name": b"Stand-in"}),
            memGetInfo=lambda: _runtime((gpu.memory - gpu.used, gpu.memory)),
        ),
    ),
)
cupyx = SimpleNamespace(empty_pinned=empty_pinned)
