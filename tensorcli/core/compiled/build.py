"""Builds the library beside its source: python -m tensorcli.core.compiled.build

The build hook runs this file too, so it imports nothing of tensorcli.
"""

import os
import sys
import zlib
from functools import cache

FOLDER = os.path.dirname(os.path.abspath(__file__))
_PARTS = ("structs", "lanes", "floats", "summaries", "comparisons", "counts", "arithmetic", "processor")
# None of these lets the compiler reorder or contract floating point, so all builds give the same bits.
FLAGS = ("-O3", "-fopenmp-simd", "-ffp-contract=off", "-fno-trapping-math", "-fno-strict-aliasing")
# x86 gets a build for each level of instructions, and any other processor gets one.
IS_X86 = os.uname().machine in ("x86_64", "amd64")
LEVELS = (1, 3, 4) if IS_X86 else (1,)
_X86_FLAGS = {
    1: ["-march=x86-64"],
    3: ["-march=x86-64-v3"],
    4: ["-march=x86-64-v4", "-mprefer-vector-width=512"],
}


def read_part(name: str) -> str:
    with open(os.path.join(FOLDER, f"{name}.h")) as file:
        return f'#line 1 "{name}.h"\n{file.read()}'


@cache
def source() -> str:
    """All the kernels as one text, for a C compiler or for NVRTC."""
    return "".join(map(read_part, _PARTS))


def library_path(level: int) -> str:
    """The library's path. It has a checksum of the source and flags, so a stale build is never loaded."""
    system = os.uname()
    recipe = f"{source()}{FLAGS}{_X86_FLAGS}{system.sysname}{system.machine}"
    return os.path.join(FOLDER, f"kernels-{zlib.crc32(recipe.encode()):08x}-v{level}.so")


def system_compiler() -> list[str] | None:
    """The command of $CC or `cc`, if that can build the library."""
    import shlex
    import tempfile

    command = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        try:
            compile_text(command, "int answer;", os.path.join(folder, "probe.so"), _flags(LEVELS[-1]))
        except (OSError, RuntimeError):
            return None
    return command


def _flags(level: int) -> list[str]:
    return _X86_FLAGS[level] if IS_X86 else []


def compile_text(command: list[str], text: str, path: str, flags: list[str]) -> None:
    """Compile to a temporary file and rename it, so that several processes can build at once."""
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory(prefix="building-", dir=os.path.dirname(path)) as folder:
        code, draft = os.path.join(folder, "kernels.c"), os.path.join(folder, "kernels.so")
        with open(code, "w") as file:
            file.write(text)
        words = [*command, *FLAGS, *flags, "-shared", "-fPIC", code, "-o", draft]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr}")
        os.replace(draft, path)


def _compile_level(command: list[str] | None, level: int) -> None:
    flags = _flags(level)
    if command is None:
        # Zig spells the levels its own way, and would otherwise build for this very processor.
        command = [sys.executable, "-m", "ziglang", "cc", "-s"]
        flags = [f"-mcpu=x86_64_v{level}" if level > 1 else "-mcpu=baseline", *flags[1:]]
    compile_text(command, source(), library_path(level), flags)


def build() -> list[str]:
    """Builds what is not there yet, removes older builds, and gives the paths of the library."""
    import glob
    from importlib.util import find_spec

    if missing := [level for level in LEVELS if not os.path.exists(library_path(level))]:
        command = system_compiler()
        if command is None and not find_spec("ziglang"):
            raise RuntimeError(
                "no C compiler works: install GCC 11 or Clang 12 or later, or: pip install ziglang"
            )
        for level in missing:
            _compile_level(command, level)
    paths = [library_path(level) for level in LEVELS]
    for older in set(glob.glob(os.path.join(glob.escape(FOLDER), "kernels-*.so"))) - set(paths):
        os.remove(older)
    return paths


if __name__ == "__main__":
    print("\n".join(build()))
