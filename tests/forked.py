"""Runs the real entry point in forks of a process that has imported everything, with faults arranged.

A fork costs milliseconds, so a test can afford to stop a command at each of its system calls. The
functions below `Forked` are preparations: each runs in the fork, before the command.
"""

import ctypes
import fcntl
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tensorcli.__main__ import run as entry_point
from tensorcli.cli.catalog import COMMANDS, load_command
from tests.conftest import Outcome

PATIENCE = 120
_PRELOADED = (
    *(
        *(f"formats.{name}.writer" for name in ("hdf5.write", "npz", "safetensors", "zarr")),
        "formats.pipes",
        "formats.raw",
    ),
    *("render.tensor", "render.reports.verdicts", "render.reports.listing", "engines.cpu"),
)
_CALLS = {
    os: "open close write pwrite ftruncate posix_fallocate sendfile fchmod fsync mkdir replace unlink rmdir",
    fcntl: "flock ioctl",
}
CHANGES = ("replace", "unlink")
_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x00020000
_libc = ctypes.CDLL(None, use_errno=True)

for _name in COMMANDS:
    load_command(_name)
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, *(f"tensorcli.{name}" for name in _PRELOADED)])


def _in_fork(words, environment, logs, preparations):
    os.environ.clear()
    os.environ.update(environment)
    # A test run in the background or under nohup inherits these as ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    for descriptor, path in enumerate([os.devnull, f"{logs}/out", f"{logs}/err"]):
        redirect(descriptor, path)()
    sys.stdin, sys.argv = open(0, closefd=False), ["tensorcli", *words]  # noqa: SIM115
    for prepare in preparations:
        prepare()
    entry_point()


class Forked:
    def __init__(self, *arguments, given=()):
        self.words = [str(word) for word in arguments]
        self._logs = tempfile.TemporaryDirectory()
        self.process = _context.Process(
            target=_in_fork, args=(self.words, dict(os.environ), self._logs.name, given), daemon=True
        )
        self.process.start()

    def send(self, number):
        os.kill(self.process.pid, number)

    def finish(self, code=None):
        self.process.join(PATIENCE)
        if self.process.is_alive():
            self.process.kill()
            raise AssertionError(f"{self.words} hangs")
        with self._logs as logs:
            outcome = Outcome(
                self.process.exitcode, Path(logs, "out").read_bytes(), Path(logs, "err").read_text()
            )
        assert "internal error" not in outcome.err and "Traceback" not in outcome.err, outcome.err
        assert code in (None, outcome.code), f"{self.words} gave {outcome.code}: {outcome.err}"
        return outcome


def forked(*arguments, given=(), code=0):
    return Forked(*arguments, given=given).finish(code)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class _Preparation(partial):
    """A call that pickles by the name of the decorated function, which is not the function itself."""

    def __reduce__(self):
        return globals()[self.func.__name__], self.args


def _preparation(function):
    def prepared(*arguments):
        return _Preparation(function, *arguments)

    prepared.__qualname__ = function.__name__
    return prepared


def _before_each_call(action):
    def watched(name, function, *arguments, **keywords):
        action(name)
        return function(*arguments, **keywords)

    for module, names in _CALLS.items():
        for name in filter(partial(hasattr, module), names.split()):
            setattr(module, name, partial(watched, name, getattr(module, name)))
    sys.addaudithook(lambda event, details: event == "open" and details[1] and action("open"))


@_preparation
def listing_calls():
    """Names on stdout each system call that bears on files."""
    write = os.write
    _before_each_call(lambda name: write(1, f"{name}\n".encode()))


@_preparation
def signal_at_call(number, moment):
    """Sends the signal just before the call that `listing_calls` puts on that line."""
    counter = itertools.count()
    _before_each_call(lambda name: next(counter) == moment and os.kill(os.getpid(), number))


@_preparation
def kill_at_change(moment):
    """Counts only renames and deletions, whose number does not depend on how threads take turns."""
    counter, pid = itertools.count(), os.getpid()
    _before_each_call(
        lambda name: name in CHANGES and next(counter) == moment and os.kill(pid, signal.SIGKILL)
    )


@_preparation
def signal_on_entering(number, function_name):
    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_qualname == function_name:
            sys.setprofile(None)
            os.kill(os.getpid(), number)

    sys.setprofile(watch)


@_preparation
def pause_before(call, marker):
    """Creates the folder `marker` before the first such call, and waits until it is removed."""
    mkdir, counter = os.mkdir, itertools.count()

    def pause(name):
        if name == call and not next(counter):
            mkdir(marker)
            wait_until(lambda: not os.path.exists(marker))

    _before_each_call(pause)


@_preparation
def redirect(descriptor, path):
    opened = os.open(path, os.O_WRONLY | os.O_CREAT if descriptor else os.O_RDONLY)
    if opened != descriptor:
        os.dup2(opened, descriptor)
        os.close(opened)


@_preparation
def closed_pipe(descriptor):
    reader, writer = os.pipe()
    os.dup2(writer, descriptor)
    os.close(reader)


@_preparation
def limit(name, most):
    resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))


@_preparation
def memory_cap(more):
    """Allows `more` bytes of address space than the fork has now, where the system says what that is."""
    if os.path.exists("/proc/self/statm"):
        limit("AS", int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + more)()


def _succeeded(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@_preparation
def unprivileged():
    """Makes root heed permissions, by giving up its capabilities."""
    if not os.geteuid():
        _succeeded(_libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()))


@_preparation
def small_disk(folder, room):
    """Makes `folder` a disk with `room` bytes free, for this command alone; what it leaves there stays."""
    user, group, aside = os.geteuid(), os.getegid(), f"{folder}-aside"
    _succeeded(_libc.unshare(_NEW_USER_AND_MOUNT_NAMESPACES))
    for name, text in {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}.items():
        Path("/proc/self", name).write_text(text)
    page = resource.getpagesize()
    size = room + sum(-(-path.stat().st_size // page) * page for path in Path(folder).iterdir())
    os.rename(folder, aside)
    os.mkdir(folder)
    _succeeded(_libc.mount(b"none", folder.encode(), b"tmpfs", ctypes.c_ulong(0), b"size=%d" % size))
    shutil.copytree(aside, folder, dirs_exist_ok=True)
    shutil.rmtree(aside)
    if command := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        shutil.copytree(folder, aside)
        _succeeded(_libc.umount(folder.encode()))
        os.rename(aside, folder)
        os._exit(status)
