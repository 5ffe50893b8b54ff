"""Scripts written against a release keep working, and what it stored opens whole."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.released.record import interface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*/interface.json"))
# Sentences for people, which may be reworded but must still be there.
PROSE = {"message", "detail", "error"}
# The lines recorded by 1.0.0 and 1.1.0 that CHANGELOG.md upgrades, each with its step applied.
UPGRADED = {
    f"{line} --json": f"{line} --json --stored"
    for line in (
        "print packed.h5:v",
        "print packed.zarr:v",
        "print months.nc:temp",
        "print months.zarr:temp",
        "check packed.h5",
    )
}
# Those that were refused, and now write what they ask for, which later lines do not expect to find.
ACCEPTED = {"concat layouts.h5:affine layouts.h5:affine --scale 2=0.5 -o f.h5 --json"}


def scripts(kind):
    return [
        pytest.param(release, script, id=f"{release.name}: {script[0]['line']}")
        for release in RELEASES
        for script in json.loads((release / f"{kind}.json").read_text())
    ]


def assert_keeps(actual, promised, where):
    """Keys may be added. Nothing else may change, but for the last digits of a computed float."""
    assert type(actual) is type(promised), where
    if isinstance(promised, dict):
        for key, value in promised.items():
            assert key in actual, f"{where} lacks {key}"
            if key in PROSE and isinstance(value, str):
                assert isinstance(actual[key], str) and actual[key], f"{where} {key}"
            else:
                assert_keeps(actual[key], value, f"{where} {key}")
    elif isinstance(promised, list):
        assert len(actual) == len(promised), where
        for at, (item, value) in enumerate(zip(actual, promised, strict=True)):
            assert_keeps(item, value, f"{where} [{at}]")
    elif isinstance(promised, float):
        assert actual == pytest.approx(promised, rel=1e-12, abs=0), where
    else:
        assert actual == promised, where


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_every_command_and_option_is_still_offered(release):
    today = interface()
    for command, options in json.loads((release / "interface.json").read_text()).items():
        for name, promised in options.items():
            option = today[command][name]
            assert option["flag"] == promised["flag"], (command, name)
            assert option["repeats"] or not promised["repeats"], (command, name)
            assert promised["variable"] in (None, option["variable"]), (command, name)


@pytest.mark.parametrize(("release", "script"), scripts("runs") + scripts("stored"))
def test_recorded_command_lines(cli, release, script):
    shutil.copytree(release / "files", ".", dirs_exist_ok=True)
    for promised in script:
        if promised["line"] in ACCEPTED:
            continue
        upgrades = UPGRADED if release.name.startswith("1.") else {}
        outcome = cli(*shlex.split(upgrades.get(promised["line"], promised["line"])), code=promised["code"])
        if "json" in promised:
            assert_keeps(outcome.json, promised["json"], promised["line"])
        if "stdout" in promised:
            assert outcome.data.decode("latin-1") == promised["stdout"], promised["line"]


@pytest.mark.parametrize("changed", [{}, {"a": [1.0]}, {"a": [1.0, 2.1]}, {"a": [1.0, 2]}])
def test_a_broken_promise_is_noticed(changed):
    assert_keeps({"a": [1.0, 2.0], "new": 1}, {"a": [1.0, 2.0]}, "")
    with pytest.raises(AssertionError):
        assert_keeps(changed, {"a": [1.0, 2.0]}, "")
