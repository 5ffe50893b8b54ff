"""What Linux's /proc/cpuinfo says of some processors. One is a recording; the rest are outlines."""

import os
from pathlib import Path

from tensorcli.core import cpu_features

_AVX2 = "fpu sse2 ssse3 fma sse4_2 avx f16c avx2 bmi2"
_AVX512 = f"{_AVX2} avx512f avx512dq avx512cd avx512bw avx512vl avx512vbmi avx512_vbmi2"


def _x86(vendor, family, model, flags):
    return f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nflags\t\t: {flags}\n"


DESCRIPTIONS = {
    "Zen 3": _x86("AuthenticAMD", 25, 1, _AVX2),
    "Zen 4": Path(__file__).with_name("zen4_cpuinfo.txt").read_text(),
    "Zen 4 desktop": _x86("AuthenticAMD", 25, 97, _AVX512),
    "Zen 5": _x86("AuthenticAMD", 26, 2, _AVX512),
    "Sapphire Rapids": _x86("GenuineIntel", 6, 143, _AVX512),
    "Neoverse": "Features\t: fp asimd sve\nCPU implementer\t: 0x41\nCPU architecture: 8\n",
}


def describe_cpu(monkeypatch, name):
    """Make this process take the processor for that one. Gives the path of the description."""
    path = os.path.abspath("cpuinfo")
    Path(path).write_text(
        "".join(f"processor\t: {n}\n{DESCRIPTIONS[name]}power management:\n\n" for n in (0, 1))
    )
    monkeypatch.setattr(cpu_features, "_CPU_INFO", path)
    for variable in (cpu_features.DISABLED_FEATURES, "NPY_ENABLE_CPU_FEATURES"):
        monkeypatch.delenv(variable, raising=False)
    return path
