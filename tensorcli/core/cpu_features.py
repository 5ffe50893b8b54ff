"""Settings for NumPy that depend on the processor. It reads them once, as it is imported."""

import os
from itertools import takewhile

DISABLED_FEATURES = "NPY_DISABLE_CPU_FEATURES"
_CPU_INFO = "/proc/cpuinfo"
# As NumPy names them from version 2.4, and before it. It passes over the names that it does not know.
_AVX512 = "X86_V4 AVX512_ICL AVX512_SPR AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL"


def _first_processor() -> dict[str, str]:
    try:
        with open(_CPU_INFO, encoding="ascii", errors="replace") as file:
            fields = [line.partition(":") for line in takewhile(str.strip, file)]
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in fields}


def numpy_settings() -> dict[str, str]:
    """The environment variables for a process of our own, unless the user has chosen the features.

    On Zen 4 an instruction of the AVX-512 sort is microcoded, so the AVX2 sort is several times faster.
    """
    if DISABLED_FEATURES in os.environ or "NPY_ENABLE_CPU_FEATURES" in os.environ:
        return {}
    facts = _first_processor()
    # Zen 3 is of the same family, and has no AVX-512.
    is_of_family = (facts.get("vendor_id"), facts.get("cpu family")) == ("AuthenticAMD", "25")
    return (
        {DISABLED_FEATURES: _AVX512} if is_of_family and "avx512f" in facts.get("flags", "").split() else {}
    )
