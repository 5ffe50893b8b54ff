"""Running the examples in the manual.

In a `console` block, each line that starts with `$ ` is a command. What follows is its stdout and stderr,
then `[exit N]` unless it exits 0. The blocks of one page run in order, in one folder that holds a copy of
samples/. What cannot run here, such as an install, goes in an `sh` block.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from tensorcli.cli.app import main

ROOT = Path(__file__).resolve().parent.parent
COLUMNS = 100
_CONSOLE_BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.M | re.S)
# One command, in which a shell would do no more than remove the quotes.
_NEEDS_NO_SHELL = re.compile(r"tensorcli( ('[^']*'|[\w,./:=-]+))+")


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@contextmanager
def beside_samples():
    """Work in a new folder with a copy of samples/, with none of the user's settings."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TENSORCLI_")}
    environment.update(COLUMNS=str(COLUMNS), PYTHONPATH=str(ROOT), PYTHONUTF8="1")
    with TemporaryDirectory() as folder, chdir(folder), mock.patch.dict(os.environ, environment, clear=True):
        shutil.copytree(ROOT / "samples", "samples")
        yield


def run(line):
    """A command's exit code, and what it printed. Most run in this process, which is far quicker."""
    if re.search(r"(https?|s3|hf)://", line, re.I):
        raise ValueError(f"An example that names a server belongs in an sh block, which is not run: {line}")
    if _NEEDS_NO_SHELL.fullmatch(line):
        screen = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
        with redirect_stdout(screen), redirect_stderr(screen):
            code = main(shlex.split(line)[1:])
        return code, screen.buffer.getvalue().decode()
    python = shlex.quote(sys.executable)
    script = f'python() {{ {python} "$@"; }}; tensorcli() {{ python -m tensorcli "$@"; }}\n{line}'
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return done.returncode, done.stdout.decode()


def _transcript(block):
    lines = []
    for command in re.findall(r"^\$ (.*)", block[0], re.M):
        code, output = run(command)
        lines += [f"$ {command}", *output.splitlines(), *([f"[exit {code}]"] if code else [])]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def replayed(text):
    """A page with the output that its examples give now."""
    with beside_samples():
        return _CONSOLE_BLOCK.sub(_transcript, text)
