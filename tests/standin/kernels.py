"""`cupy.RawModule`: CUDA source, built for the CPU, whose threads run one after another, the last first.

That is enough for kernels whose threads never wait for each other. Inline PTX is not run.
"""

import ctypes
import re
import sys
import tempfile
from functools import cache

import numpy as np

from tensorcli.core.compiled import build
from tests.standin.array import ndarray
from tests.standin.device import gpu

PRELUDE = """
#define __CUDACC_RTC__
#define __device__
#define __global__
static _Thread_local struct { unsigned x; } blockIdx, blockDim, threadIdx;
static unsigned long long atomicAdd(unsigned long long *counter, unsigned long long more) {
    return __atomic_fetch_add(counter, more, __ATOMIC_RELAXED);
}
"""
LAUNCHER = """
void launch_{name}(unsigned groups, unsigned size, {job} *job, void *first, void *second, void *out,
                   void *records, long long threads, long long count) {{
    for (blockDim.x = size, blockIdx.x = groups; blockIdx.x--;)
        for (threadIdx.x = size; threadIdx.x--;) {name}(*job, first, second, out, records, threads, count);
}}
int job_size_{name} = sizeof({job});
"""
MOST_THREADS_PER_GROUP = 1024


def compiler():
    return build.system_compiler() or [sys.executable, "-m", "ziglang", "cc"]


@cache
def built(code):
    kernels = re.findall(r"(?m)^KERNEL\((\w+), (\w+)", code)
    launchers = "".join(LAUNCHER.format(name=name, job=job) for name, job in kernels)
    with tempfile.TemporaryDirectory() as folder:
        text = PRELUDE + code.replace('extern "C" ', "") + launchers
        build.compile_text(compiler(), text, f"{folder}/device.so", ["-O0"])
        return ctypes.CDLL(f"{folder}/device.so")


def _pointer(array, *, writing):
    if type(array) is np.uint64 and not array:
        return None
    if not isinstance(array, ndarray) or not array.flags.c_contiguous:
        raise TypeError("a kernel takes the address of a contiguous device array")
    return ctypes.c_void_p((array._write() if writing else array._read()).ctypes.data)


class RawModule:
    def __init__(self, *, code, options):
        self._code = code

    def get_function(self, name):
        library = built(self._code)

        def kernel(grid, block, args):
            job, first, second, out, records, *numbers = args
            job_size = ctypes.c_int.in_dll(library, f"job_size_{name}").value
            if type(job) is not np.ndarray or job.size != 1 or job.nbytes != job_size:
                raise TypeError("a struct is passed as a NumPy array of one element")
            if any(type(number) is not np.int64 for number in numbers):
                raise TypeError("a long long is passed as numpy.int64")
            if not (grid[0] > 0 and 0 < block[0] <= MOST_THREADS_PER_GROUP):
                raise ValueError("CUDA_ERROR_INVALID_VALUE")
            gpu.launch(name)
            getattr(library, f"launch_{name}")(
                *grid,
                *block,
                ctypes.c_void_p(job.ctypes.data),
                *(_pointer(array, writing=False) for array in (first, second)),
                *(_pointer(array, writing=True) for array in (out, records)),
                *map(ctypes.c_int64, numbers),
            )

        return kernel
