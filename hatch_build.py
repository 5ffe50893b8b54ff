"""The build hook: it compiles the kernels, and asks for a compiler only on a machine that has none."""

import runpy
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = runpy.run_path(str(Path(__file__).parent / "tensorcli/core/compiled/build.py"))


class CompileKernels(BuildHookInterface):
    def dependencies(self):
        return [] if KERNELS["system_compiler"]() else ["ziglang>=0.14"]

    def initialize(self, version, build_data):
        # The library stays in the source tree too, where an editable install and the tests find it.
        paths = KERNELS["build"]()
        build_data["artifacts"] += [f"/{Path(path).relative_to(self.root)}" for path in paths]
        build_data["pure_python"] = False
        # It has no Python in it, so one wheel serves every version.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
