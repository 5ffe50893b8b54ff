"""The CUDA source of our own kernels, as the arguments of `cupy.ElementwiseKernel`.

CuPy compiles with -ftz=true, which makes a plain cast flush float32 subnormals. It leaves inline PTX alone.
"""

WIDEN_FLOAT32 = (
    "float32 x",
    "float64 y",
    'asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x))',
    "tensorcli_widen_float32",
)
NARROW_TO_FLOAT32 = (
    "float64 x",
    "float32 y",
    'asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x))',
    "tensorcli_narrow_to_float32",
)
