"""The format in docs/extending.md works as the page says: one new module, and one entry in the table."""

import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np

from tests.conftest import COMMAND, ROOT


def test_the_example_format():
    module, entry = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    shutil.copytree(ROOT / "tensorcli", "tensorcli")
    Path("tensorcli/formats/flo.py").write_text(module)
    table = Path("tensorcli/formats/table.py")
    table.write_text(table.read_text().replace("FORMATS = (\n", f"FORMATS = (\n{entry},\n"))

    def run(*words, code=0):
        done = subprocess.run(
            [*COMMAND, *words], capture_output=True, text=True, env={**os.environ, "PYTHONPATH": "."}
        )
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    flow = np.arange(12, dtype="<f4").reshape(2, 3, 2)
    Path("motion").write_bytes(b"PIEH" + struct.pack("<II", 3, 2) + flow.tobytes())
    assert json.loads(run("print", "motion:v", "--json"))["values"] == flow[..., 1].tolist()
    assert re.search(r"Only reads: \.flo ", run("--help"))
    assert run("__complete", "bash", "tensorcli print motion:", "").split() == ["u", "v"]
    assert "reads optical flow, but does not write it" in run("copy", "motion:u", "new.flo:u", code=2)
    Path("other.flo").write_bytes(bytes(range(128)))
    assert "optical flow" in run("inspect", "other.flo", code=2)
    Path("cut.flo").write_bytes(Path("motion").read_bytes()[:-1])
    assert "truncated" in run("inspect", "cut.flo", code=2)
