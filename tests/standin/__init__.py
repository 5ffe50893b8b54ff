"""A strict stand-in for CuPy, on NumPy. A pass on it says nothing of a real device's speed or quirks.

It refuses what CuPy refuses, offers only a listed part of CuPy's names and keywords, gives CuPy's wrong
answers where those are known, and notes every use of streams that a device could get wrong.
"""

import sys

from tests.standin import namespace
from tests.standin.device import gpu


def install(monkeypatch):
    """Make `import cupy` give the stand-in, on a fresh device, which is returned."""
    gpu.reset()
    monkeypatch.setitem(sys.modules, "cupy", namespace.cupy)
    monkeypatch.setitem(sys.modules, "cupyx", namespace.cupyx)
    return gpu
