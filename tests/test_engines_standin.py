"""The stand-in offers nothing that CuPy lacks, and is as strict and as wrong as it claims."""

import inspect
import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from tests.standin import array, namespace
from tests.standin.device import gpu
from tests.standin.namespace import cupy, cupyx

LISTED = {**namespace.COMPUTING, **namespace.MOVING}
# The stand-in's own bookkeeping, which no engine touches.
PRIVATE = {"finish_copies", "is_ordered_with"}


@pytest.fixture(autouse=True)
def fresh_device():
    gpu.reset()


def parameters(function):
    """In order. Cython keeps a signature only in the first line of the docstring."""
    try:
        return [name for name in inspect.signature(function).parameters if name != "self"]
    except ValueError:
        found = re.search(r"\((.*)\)", function.__doc__.splitlines()[0])[1]
        return [
            re.findall(r"\w+", part.split("=")[0])[-1]
            for part in found.split(", ")
            if part not in ("self", "*", "")
        ]


def check_parameters(name, ours, real, listed=None):
    if name == "matmul":
        # CuPy takes its two operands by position, as *args.
        assert parameters(real)[0] == "args"
        return
    if listed is not None:
        assert listed.split() == parameters(real)[: len(listed.split())], name
        return
    declared = inspect.signature(ours).parameters.values()
    wanted = [one for one in declared if one.name != "self" and one.kind != one.VAR_POSITIONAL]
    positional = [one.name for one in wanted if one.kind == one.POSITIONAL_OR_KEYWORD]
    if wanted:
        assert positional == parameters(real)[: len(positional)], name
        assert {one.name for one in wanted} <= set(parameters(real)), name


def check_class(ours, real):
    methods = {**array.REDUCTIONS, **array.MOVES}
    for name, member in vars(ours).items():
        is_dunder = name.startswith("__") and inspect.isfunction(member)
        if (is_dunder or not name.startswith("_")) and name not in PRIVATE:
            assert hasattr(real, name), f"{real.__name__}.{name}"
        if (
            inspect.isfunction(member)
            and not name.startswith("_")
            and name not in PRIVATE
            and "name" not in parameters(member)
        ):
            check_parameters(name, member, getattr(real, name), methods.get(name))


def check_module(ours, real):
    for name, member in vars(ours).items():
        theirs = getattr(real, name)
        if isinstance(member, SimpleNamespace):
            check_module(member, theirs)
        elif isinstance(member, array.ufunc):
            assert (type(theirs).__name__, theirs.nin) == ("ufunc", getattr(np, name).nin), name
        elif inspect.isfunction(member):
            check_parameters(name, member, theirs, LISTED.get(name))
        elif inspect.isclass(member) and not issubclass(member, Exception):
            check_class(member, theirs)
            if member is not array.ndarray:
                check_parameters(name, member, theirs)


def test_every_name_and_keyword_is_cupys():
    real = pytest.importorskip("cupy")
    check_module(cupy, real)
    check_module(cupyx, pytest.importorskip("cupyx"))
    check_class(array.ufunc, real.ufunc)
    assert hasattr(type(real.get_default_memory_pool()), "free_bytes")


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        np.isnan,
        np.sum,
        lambda x: x + np.ones(2),
        lambda x: cupy.concatenate([x, np.ones(2)]),
        lambda x: x.astype(ml_dtypes.float8_e5m2),
        lambda x: x.view(">f8"),
        lambda x: x.sum(where=x > 0),
        lambda x: cupy.maximum.accumulate(x),
        lambda x: x[::-1].sort(),
    ],
)
def test_refuses_what_cupy_refuses(misuse):
    with pytest.raises((TypeError, ValueError, NotImplementedError)):
        misuse(cupy.ones(2))


def test_gives_cupys_wrong_answers():
    assert (cupy.asarray(np.float32([1e-40])) == 0).item()
    assert np.isnan(cupy.sort(cupy.asarray([1, -np.nan])).get()[0])
    assert cupy.asarray([np.nan, 1, np.nan]).argmax().item() == 2
    assert cupy.asarray([1e30, np.nan]).astype(np.int64).tolist() == [2**63 - 1, 0]


def test_gives_the_wrong_answers_of_cupy_14_0():
    assert cupy.sign(cupy.asarray([np.nan])).item() == 0
    assert np.isnan(cupy.cumprod(cupy.asarray([0, 1e200, 1e200, 1e200])).get()[-1])
    assert np.isnan((cupy.asarray([1 + 1j]) / 0).item().real)
    assert cupy.expm1(cupy.asarray([1e-20 + 0j])).item() == 0
    keys = cupy.asarray([2, 1])
    gpu.memory = gpu.used + keys.nbytes
    keys.sort()
    assert keys.tolist() == [2, 1] and keys.argsort().tolist() == [0, 1]


def test_counts_waits_and_tells_large_reductions_from_small():
    small, large = cupy.ones(127), cupy.ones(128)
    total = small.sum().get(out=cupyx.empty_pinned(()), blocking=False)
    assert total != 127 and gpu.waits == 0
    assert float(large.sum()) == 128 and total == 127 and gpu.waits == 1
    large[large > 0]
    assert (gpu.launches["sum"], gpu.launches["cub sum"], gpu.waits) == (1, 1, 2)


def test_notes_misuse_of_streams():
    with cupy.cuda.Stream():
        made = cupy.ones(2)
    with cupy.cuda.Stream():
        made + 1
    del made
    staged = cupyx.empty_pinned(2)
    staged[...] = 0
    sent = cupy.empty(2)
    sent.set(staged)
    staged += 1
    sent.get()
    assert [fault.split()[1] for fault in gpu.faults] == ["streams", "array", "pinned"]
