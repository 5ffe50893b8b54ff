"""Kills and signals, at the system calls of a write and while a command waits."""

import fcntl
import io
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.destinations import CHANGES, NEW, Change, load, tree
from tests.forked import (
    Forked,
    forked,
    listing_calls,
    pause_before,
    redirect,
    signal_at_call,
    signal_on_entering,
    wait_until,
)

pytestmark = pytest.mark.slow

HANDLED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def calls_of(words, given=()):
    return forked(*words, given=[*given, listing_calls()]).out.split()


def moments_in(calls, spread):
    """Some from first to last, and those on both sides of the rename."""
    commit = len(calls) - 1 - calls[::-1].index("replace")
    return sorted({*np.linspace(0, commit, spread, dtype=int).tolist(), commit + 1})


@pytest.mark.parametrize("change", CHANGES, ids=str)
def test_a_kill_leaves_the_old_or_the_new(cli, change):
    change.arrange()
    kept_old, half_written = [], 0
    for moment in moments_in(calls_of(change.words), 10):
        change.arrange()
        forked(*change.words, given=[signal_at_call(signal.SIGKILL, moment)], code=-signal.SIGKILL)
        found = load(change.path)
        assert found in (change.old, change.new), f"killed at call {moment}"
        kept_old.append(found == change.old)
        if kept_old[-1] and any(data for name, data in tree("disk").items() if name != change.path):
            half_written += 1
            cli(*change.words)
            assert (load(change.path), os.listdir("disk")) == (change.new, [Path(change.path).name])
    assert kept_old[0] and not kept_old[-1] and half_written >= 3


@pytest.mark.parametrize("change", CHANGES, ids=str)
def test_a_signal_leaves_nothing_behind(change):
    change.arrange()
    for turn, moment in enumerate(moments_in(calls_of(change.words), 6)):
        change.arrange()
        number = HANDLED[turn % 3]
        assert not forked(*change.words, given=[signal_at_call(number, moment)], code=128 + number).err
        assert load(change.path) in (change.old, change.new)
        assert set(os.listdir("disk")) <= {Path(change.path).name}, f"stopped at call {moment}"


@pytest.mark.parametrize("suffix", ["npy", "h5"])
def test_a_signal_in_the_middle_commits_nothing(suffix):
    change = Change(suffix, "replace")
    change.arrange()
    moment = calls_of(change.words).index("pwrite")
    change.arrange()
    forked(*change.words, given=[signal_at_call(signal.SIGINT, moment)], code=130)
    assert load(change.path) == change.old


def spilling_sort():
    """Arranges a sort of stdin, which is kept in scratch space."""
    np.save("t.npy", NEW)
    os.mkdir("scratch")
    words = [
        "sort",
        "-",
        "--flat",
        "-o",
        "out.npy",
        "--memory",
        "128K",
        "--scratch",
        "scratch",
        "--threads",
        2,
    ]
    return words, redirect(0, "t.npy")


def test_a_signal_leaves_no_scratch_file():
    words, stdin = spilling_sort()
    calls = calls_of(words, [stdin])
    assert "mkdir" in calls
    for moment in [*moments_in(calls, 12), len(calls) - 1]:
        Path("out.npy").unlink(missing_ok=True)
        forked(*words, given=[stdin, signal_at_call(signal.SIGTERM, moment)], code=143)
        assert set(tree()) - {"out.npy"} == {"t.npy", "scratch"}, f"stopped at call {moment}"


@pytest.mark.parametrize("cleaner", ["Scratch.close", "Transaction.close", "ExitStack.__exit__"])
def test_a_signal_that_meets_the_clean_up_of_an_error(cleaner):
    words, stdin = spilling_sort()
    forked(
        *words, "--top", "1", "--by", "absent.npy", given=[stdin, signal_on_entering(2, cleaner)], code=130
    )
    assert set(tree()) == {"t.npy", "scratch"}


@pytest.mark.parametrize("number", HANDLED)
def test_a_signal_while_waiting_for_stdin(number):
    os.mkdir("scratch")
    os.mkfifo("pipe")
    command = Forked("copy", "-", "out.h5", "--scratch", "scratch", given=[redirect(0, "pipe")])
    np.save(stream := io.BytesIO(), np.zeros(1 << 19))
    with open("pipe", "wb", buffering=0) as pipe:
        pipe.write(stream.getvalue()[:-1])
        wait_until(lambda: list(Path("scratch").glob("*/*")))
        command.send(number)
        assert not command.finish(128 + number).err
    assert set(tree()) == {"pipe", "scratch"}


@pytest.mark.parametrize("number", HANDLED)
def test_a_signal_while_waiting_for_a_lock(number):
    change = Change("h5", "join")
    change.arrange()
    before = tree()
    with open(change.path) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        command = Forked(*change.words, "--lock-timeout", 1000)
        wait_until(lambda: tree().keys() != before.keys())
        command.send(number)
        command.finish(128 + number)
    assert tree() == before


@pytest.mark.parametrize("words", [("copy", "t.npy", "-"), ("print", "t.npy", "--format", "csv")])
def test_a_signal_while_the_reader_has_stalled(words):
    np.save("t.npy", NEW)
    os.mkfifo("pipe")
    command = Forked(*words, given=[redirect(1, "pipe")])
    with open("pipe", "rb", buffering=0) as pipe:
        pipe.read(1)
        command.send(signal.SIGTERM)
        assert not command.finish(143).err


def test_a_waiting_writer_that_is_stopped_spares_the_draft_of_the_one_at_work():
    change = Change("h5", "join")
    change.arrange()
    first = Forked(*change.words, given=[pause_before("replace", "paused")])
    wait_until(Path("paused").exists)
    forked(
        *change.words, "--lock-timeout", 1000, given=[signal_on_entering(2, "Transaction._wait")], code=130
    )
    os.rmdir("paused")
    first.finish(0)
    assert load(change.path) == change.new


def test_the_draft_of_a_killed_writer_lends_nothing_to_a_new_file(cli):
    change = Change("npy", "replace")
    change.arrange()
    usual = os.stat(change.path).st_mode
    os.chmod(change.path, 0o710)
    moment = calls_of(change.words).index("fchmod") + 1
    forked(*change.words, given=[signal_at_call(signal.SIGKILL, moment)], code=-signal.SIGKILL)
    shutil.move(change.path, "aside.npy")
    cli(*change.words)
    assert os.stat(change.path).st_mode == usual
