"""Writers that meet: each other, other programs, links, permissions and their own input."""

import fcntl
import os
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.destinations import CHANGES, CONTAINERS, NEW, OLD, OTHER, Change, as_bytes, load, save, tree
from tests.forked import Forked, forked, listing_calls, pause_before, unprivileged, wait_until

pytestmark = pytest.mark.slow

OF_EXISTING_FILES = [change for change in CHANGES if change.kind != "new" and not change.compressed]
PATIENT = ("--lock-timeout", 100)


def six_inputs():
    tensors = {f"t{number}": NEW + number for number in range(6)}
    for name, tensor in tensors.items():
        np.save(name, tensor)
    return tensors


@pytest.mark.parametrize("options", [(), ("--in-place",)], ids=["by copy", "in place"])
@pytest.mark.parametrize("others", [{}, {"other": OTHER}], ids=["new", "existing"])
@pytest.mark.parametrize("suffix", CONTAINERS)
def test_six_writers_all_land(suffix, others, options):
    tensors, path = six_inputs(), f"out.{suffix}"
    if others:
        save(path, others)
    writers = [Forked("copy", f"{name}.npy", path, *PATIENT, *options) for name in tensors]
    for writer in writers:
        writer.finish(0)
    assert load(path) == as_bytes(tensors | others)
    assert len(tree()) == 7


@pytest.mark.parametrize("suffix", ["h5", "npy", "zarr"])
def test_of_six_writers_that_do_not_wait_or_want_one_name_the_winner_is_there(suffix):
    tensors, path = six_inputs(), f"out.{suffix}"
    writers = {
        name: Forked("copy", f"{name}.npy", path + ":t" * (suffix != "npy"), "--lock-timeout", turn % 2 * 100)
        for turn, name in enumerate(tensors)
    }
    codes = {name: writer.finish().code for name, writer in writers.items()}
    assert sorted(codes.values()) == [0, 2, 2, 2, 2, 2]
    assert load(path) == {"t": tensors[min(codes, key=codes.get)].tobytes()}
    assert len(os.listdir()) == 7


@pytest.mark.parametrize("suffix", ["npy", *CONTAINERS])
def test_six_additions_lose_no_update(suffix):
    path = f"out.{suffix}"
    save(path, {"t": np.zeros(1000, np.int64)})
    np.save("t.npy", np.ones(1000, np.int64))
    words = ("copy", "t.npy", path + ":t" * (suffix != "npy"), "--add", *PATIENT)
    for writer in [Forked(*words, *["--in-place"] * (turn % 2)) for turn in range(6)]:
        writer.finish(0)
    assert load(path) == {"t": np.full(1000, 6).tobytes()}


@contextmanager
def paused(words, call):
    """Runs the body while the command stands before a system call; gives it, to be finished."""
    command = Forked(*words, given=[pause_before(call, "paused")])
    wait_until(Path("paused").exists)
    try:
        yield command
    finally:
        os.rmdir("paused")


def test_the_lock_keeps_h5py_out_until_the_rename():
    change = Change("h5", "join")
    change.arrange()
    with paused(change.words, "replace") as command, pytest.raises(BlockingIOError):
        h5py.File(change.path, "a")
    command.finish(0)


@pytest.mark.parametrize("kind", ["new", "replace"])
def test_a_file_that_another_program_put_there_meanwhile_is_kept(kind):
    change = Change("npy", kind)
    change.arrange()
    with paused(change.words, "pwrite") as command:
        np.save("theirs.npy", OTHER)
        os.replace("theirs.npy", change.path)
    assert "meanwhile" in command.finish(2).err
    assert (load(change.path), len(tree("disk"))) == ({"t": OTHER.tobytes()}, 1)


def test_a_writer_that_waited_uses_the_file_that_is_there_now():
    change = Change("h5", "join")
    change.arrange()
    with open(change.path) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        command = Forked(*change.words, *PATIENT)
        wait_until(lambda: len(os.listdir("disk")) > 1)
        save("theirs.h5", {"theirs": OLD})
        os.replace("theirs.h5", change.path)
    command.finish(0)
    assert load(change.path) == as_bytes({"theirs": OLD, "t": NEW})


@contextmanager
def open_elsewhere(path, *, swmr=False):
    """Another program has the file open for writing, and adds `late` when the body ends."""
    program = f"""
import h5py, sys
with h5py.File({path!r}, "a", libver="latest") as file:
    late = file.create_dataset("late", (1,), "u1")
    file.flush()
    if {swmr}:
        file.swmr_mode = True
    print(flush=True)
    sys.stdin.read()
    late[0] = 7
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1) as other:
        assert other.stdout.readline()
        yield


def test_what_a_marked_file_points_to_is_not_taken_from_that_file(cli):
    with h5py.File("other.h5", "w") as file:
        file["t"] = NEW
    with h5py.File("out.h5", "w", libver="latest") as file:
        file["t"], file["link"] = OLD, h5py.ExternalLink("other.h5", "t")
        virtual = h5py.VirtualLayout(NEW.shape, NEW.dtype)
        virtual[...] = h5py.VirtualSource("other.h5", "t", NEW.shape)
        file.create_virtual_dataset("virtual", virtual)
    with open_elsewhere("out.h5"):
        for name in ("link", "virtual"):
            assert np.array_equal(cli.json("print", f"out.h5:{name}", "--no-lock")["values"], NEW)


@pytest.mark.parametrize(("libver", "swmr"), [(None, False), ("latest", False), ("latest", True)])
def test_a_file_open_for_writing_elsewhere_is_left_alone(cli, libver, swmr):
    with h5py.File("out.h5", "w", libver=libver) as file:
        file["t"] = OLD
    np.save("t.npy", NEW)
    with open_elsewhere("out.h5", swmr=swmr):
        for options in [(), ("--in-place",), ("--no-lock",), ("--no-lock", "--in-place"), ("--add",)]:
            message = cli.fails("copy", "t.npy", "out.h5:t", "--force", "--lock-timeout", 0.03, *options)
            assert "out.h5 is locked" in message and "--no-lock" not in message
        assert "--no-lock" in cli.fails("print", "out.h5:t")
        assert cli.json("print", "out.h5:t[0, 0]", "--no-lock")["values"] == pytest.approx(OLD[0, 0])
    assert load("out.h5") == {"t": OLD.tobytes(), "late": b"\7"}


@pytest.mark.parametrize("change", OF_EXISTING_FILES, ids=str)
def test_a_change_keeps_permissions_and_symlinks_and_spares_hard_links(cli, change):
    change.arrange()
    real, twin = f"real.{change.suffix}", f"twin.{change.suffix}"
    os.rename(change.path, real)
    os.symlink(f"../{real}", change.path)
    os.link(real, twin)
    os.chmod(real, 0o604)
    cli(*change.words)
    assert (load(real), load(twin)) == (change.new, change.old)
    assert os.path.islink(change.path) and stat.S_IMODE(os.stat(real).st_mode) == 0o604


def test_a_replacement_keeps_the_owner_and_extended_attributes(cli):
    change = Change("npy", "replace")
    change.arrange()
    try:
        os.setxattr(change.path, "user.origin", b"run 7")
        if not os.geteuid():
            os.chown(change.path, 1234, 5678)
    except (OSError, AttributeError):
        pytest.skip("this file system has no extended attributes, or no other users")
    before = os.stat(change.path)
    cli(*change.words)
    after = os.stat(change.path)
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid) and after.st_ino != before.st_ino
    assert os.getxattr(change.path, "user.origin") == b"run 7"


@pytest.mark.parametrize("change", OF_EXISTING_FILES, ids=str)
def test_the_new_contents_are_synced_before_the_rename(change):
    change.arrange()
    calls = forked(*change.words, given=[listing_calls()]).out.split()
    assert calls[calls.index("replace") - 1] == "fsync"


@pytest.mark.parametrize("change", OF_EXISTING_FILES, ids=str)
def test_in_place(cli, change):
    change.arrange()
    inode = os.stat(change.path).st_ino
    cli(*change.words, "--in-place")
    assert (load(change.path), len(tree("disk"))) == (change.new, 1)
    if change.suffix == "h5" or change.kind == "add":
        assert os.stat(change.path).st_ino == inode


def test_in_place_works_in_a_read_only_folder():
    change = Change("h5", "add")
    change.arrange()
    os.chmod("disk", 0o555)
    forked(*change.words, "--in-place", given=[unprivileged()])
    os.chmod("disk", 0o755)
    assert load(change.path) == change.new


@pytest.mark.parametrize("options", [(), ("--in-place",)], ids=["by copy", "in place"])
@pytest.mark.parametrize("spelling", ["{}", "./{}", "symlink-{}"])
@pytest.mark.parametrize("suffix", ["npy", *CONTAINERS])
def test_input_and_output_are_one_file(small_blocks, suffix, spelling, options):
    path, tensor = f"a.{suffix}", OLD[:12, :12].copy()
    others = {} if suffix == "npy" else {"other": OTHER[0]}
    save(path, {"t": tensor, **others})
    os.symlink(path, f"symlink-{path}")
    source, output = (name + ":t" * bool(others) for name in (spelling.format(path), path))
    small_blocks("copy", f"{source}[:-1]", f"{output}[1:]", *options)
    tensor[1:] = tensor[:-1].copy()
    small_blocks("copy", f"{source}[::-1]", output, "--add", *options)
    tensor = tensor + tensor[::-1]
    small_blocks("copy", source, output, "--transpose", "1,0", "--force", *options)
    small_blocks("sort", source, "-o", output, "--force", *options)
    assert load(path) == as_bytes({"t": np.sort(tensor.T), **others})


def test_in_place_from_a_hard_link_to_the_destination(small_blocks):
    np.save("a.npy", tensor := np.arange(200))
    os.link("a.npy", "twin.npy")
    small_blocks("copy", "twin.npy[:-20]", "a.npy[20:]", "--in-place")
    assert np.load("a.npy").tolist() == [*tensor[:20], *tensor[:-20]]


@pytest.mark.parametrize("link", ["external", "virtual"])
def test_the_input_reaches_the_destination_through_a_link(cli, link):
    save("a.h5", {"t": OLD})
    with h5py.File("front.h5", "w") as file:
        if link == "external":
            file["t"] = h5py.ExternalLink("a.h5", "t")
        else:
            layout = h5py.VirtualLayout(OLD.shape, OLD.dtype)
            layout[...] = h5py.VirtualSource("a.h5", "t", OLD.shape)
            file.create_virtual_dataset("t", layout)
    outcome = cli("copy", "front.h5:t", "a.h5:again", code=None)
    assert load("a.h5") == as_bytes({"t": OLD} | ({} if outcome.code else {"again": OLD}))
