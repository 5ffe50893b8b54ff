"""Completion: what is offered, and what pressing Tab leaves on the line in the real shells."""

import fcntl
import os
import pty
import select
import shlex
import shutil
import subprocess
import sys
import termios
import time
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.cli.catalog import COMMANDS
from tensorcli.cli.shell_scripts import COMPLETE
from tests.conftest import COMMAND, ROOT, spawn

# How to start each shell with no settings, and load its script from completions/.
SHELLS = {
    "bash": (["--norc", "--noprofile", "-i"], "source {folder}/tensorcli.bash"),
    "zsh": (["-f", "-i"], "fpath=({folder} $fpath); autoload -U compinit; compinit -u -D"),
    "fish": (["--no-config", "-i"], "set fish_autosuggestion_enabled 0; source {folder}/tensorcli.fish"),
}
PATIENCE = 120


def make_files(folder):
    (folder / "dumps").mkdir()
    np.save(folder / "dumps" / "first.npy", np.zeros(2))
    for name in ("run.h5", "my run.h5"):
        with h5py.File(folder / name, "w") as file:
            for key in ("layers/0/out", "layers/1/out", "two words", "kernel:0", "it's $5 (net)", "größe"):
                file[key] = np.zeros((2, 3), np.float32)
            file["bad\x1bname"] = 0
            file["latest"] = h5py.SoftLink("/layers/1")
            file["dangling"] = h5py.SoftLink("/nowhere")


@pytest.fixture
def offered(cli):
    make_files(Path())

    def ask(line):
        outcome = cli(COMPLETE, "fish", f"tensorcli {line}")
        assert outcome.err == ""
        return [row.partition("\t")[0] for row in outcome.out.splitlines()]

    return ask


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", list(COMMANDS)),
        ("--v", ["--version"]),
        ("help so", ["sort"]),
        ("nonsense ", []),
        ("completions ", ["bash", "zsh", "fish"]),
        ("diff --a", ["--atol", "--any-dtype", "--attrs"]),
        ("sort --hel", ["--help", "--help-all"]),
        ("reduce --op a", ["absmax", "argmin", "argmax", "any", "all"]),
        ("print --mode=no", ["--mode=no-padding"]),
        ("diff --view 2=bf", ["2=bfloat16"]),
        ("reduce --axis ", []),
        ("reduce --scheduler ", []),
        ("sort --scratch ", ["dumps/"]),
        ("diff --junit ru", ["run.h5"]),
        ("sort --flat ", ["dumps/", "my run.h5", "run.h5"]),
        ("sort --by run.h5:k", ["run.h5:kernel:0"]),
        ("sort -o dumps/", ["dumps/first.npy"]),
        ("print -- --", []),
        ("print ru", ["run.h5", "run.h5:"]),
        ("print run.h5:la", ["run.h5:latest/", "run.h5:layers/"]),
        ("print run.h5:/layers/", ["run.h5:/layers/0/", "run.h5:/layers/1/"]),
        ("print run.h5:latest/", ["run.h5:latest/out"]),
        ("print run.h5:d", ["run.h5:dangling"]),
        ("print run.h5:dangling/", []),
        ("print run.h5:b", []),
        ("print 'r*.h5:tw", ["r*.h5:two words"]),
        ("print dumps/first.npy:", []),
        ("print absent.h5:", []),
        ("print absent/", []),
    ],
)
def test_what_is_offered(offered, line, expected):
    assert offered(line) == expected


@pytest.mark.parametrize("file", ["x.npz", "x.safetensors", "x.zarr", "x.h5"])
def test_names_in_every_container(offered, cli, file):
    if file.endswith("zarr"):
        pytest.importorskip("zarr")
    cli("copy", "run.h5:layers", f"{file}:net")
    assert offered("print x.") == [file, f"{file}:"]
    assert offered(f"print {file}:") == [f"{file}:net/"]
    assert offered(f"print {file}:net/") == [f"{file}:net/0/", f"{file}:net/1/"]
    assert offered(f"print {file}:net/1/") == [f"{file}:net/1/out"]


def test_names_in_a_sharded_checkpoint(offered, cli):
    cli("create", "part.safetensors:encoder.weight", "--shape", "2")
    Path("m.safetensors.index.json").write_text('{"weight_map": {"encoder.weight": "part.safetensors"}}')
    assert offered("print m.safetensors.index.json:") == ["m.safetensors.index.json:encoder.weight"]


def test_a_damaged_file_is_quiet(offered):
    Path("cut.h5").write_bytes(Path("run.h5").read_bytes()[:200])
    assert offered("print cut.h5:") == []


@pytest.mark.parametrize(
    ("word", "expected"), [("pipe.h5:", b""), ("pi", b"pipe.h5"), ("run.h5:k", b"kernel:0")]
)
def test_neither_a_pipe_nor_a_writer_holds_it_up(word, expected):
    make_files(Path())
    os.mkfifo("pipe.h5")
    with h5py.File("run.h5", "r+"), spawn(COMPLETE, "fish", f"tensorcli print {word}") as process:
        try:
            out, err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert (process.returncode, err) == (0, b"")
    assert out.partition(b"\t")[0].removeprefix(b"run.h5:") == expected


@pytest.mark.parametrize(
    ("shell", "file"), [("bash", "tensorcli.bash"), ("zsh", "_tensorcli"), ("fish", "tensorcli.fish")]
)
def test_the_command_prints_the_committed_script(cli, shell, file):
    assert cli("completions", shell).out == (ROOT / "completions" / file).read_text()


def test_an_unknown_shell_is_refused(cli):
    assert "bash, zsh, fish" in cli.fails("completions", "tcsh")


class Shell:
    """An interactive shell on a terminal of its own, whose `tensorcli` completes but only records a run."""

    def __init__(self, name, home):
        self.record = home / "record"
        self.screen = b""
        program = home / "bin" / "tensorcli"
        program.parent.mkdir()
        program.write_text(
            f'#!/bin/sh\n[ "$1" = {COMPLETE} ] && exec {shlex.join(COMMAND)} "$@"\n'
            f'printf "%s\\n" "$@" > {home}/draft && mv {home}/draft {self.record}\n'
        )
        program.chmod(0o755)
        (home / "work").mkdir()
        make_files(home / "work")
        environment = {
            "HOME": str(home),
            "PATH": f"{program.parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "TERM": "dumb" if name == "fish" else "vt100",
            "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        }
        options, setup = SHELLS[name]
        self.terminal, inner = pty.openpty()
        self.process = subprocess.Popen(
            [name, *options],
            **dict.fromkeys(("stdin", "stdout", "stderr"), inner),
            cwd=home / "work",
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(inner)
        self.enter(f"{setup.format(folder=shlex.quote(str(ROOT / 'completions')))}; tensorcli ready")

    def enter(self, keys):
        """Type a line, and give the arguments that `tensorcli` was run with."""
        os.write(self.terminal, f"{keys}\n".encode())
        deadline = time.monotonic() + PATIENCE
        while not self.record.exists():
            assert time.monotonic() < deadline, self.screen.decode(errors="replace")
            if select.select([self.terminal], [], [], 0.02)[0]:
                self.screen += os.read(self.terminal, 1 << 16)
        words = self.record.read_text(encoding="utf-8").splitlines()
        self.record.unlink()
        return words

    def close(self):
        self.process.kill()
        os.close(self.terminal)
        self.process.wait()


@pytest.mark.parametrize("name", SHELLS)
@pytest.mark.slow
def test_pressing_tab(name, tmp_path):
    if shutil.which(name) is None:
        pytest.skip(f"{name} is not installed")
    # Letters typed straight after a Tab show whether it added a space.
    presses = {
        "redu\t--keepd\t--op argmi\t--dtype=bf\t": [
            "reduce",
            "--keepdims",
            "--op",
            "argmin",
            "--dtype=bfloat16",
        ],
        "print du\t\tx": ["print", "dumps/first.npy", "x"],
        "print ru\t:lay\t1\t\tx": ["print", "run.h5:layers/1/out", "x"],
        "print my\t:tw\tx": ["print", "my run.h5:two words", "x"],
        "print 'my run.h5:tw\t \"my run.h5:it\t": ["print", "my run.h5:two words", "my run.h5:it's $5 (net)"],
        "print run.h5:kernel:\trun.h5:it\t": ["print", "run.h5:kernel:0", "run.h5:it's $5 (net)"],
        "print 'run.h5:lay\t1/o\t": ["print", "run.h5:layers/1/out"],
        "print ~/work/run.h5:gr\t": ["print", f"{tmp_path}/work/run.h5:größe"],
    }
    with closing(Shell(name, tmp_path)) as shell:
        assert {keys: shell.enter(f"tensorcli {keys}") for keys in presses} == presses
