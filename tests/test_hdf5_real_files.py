"""Files that other software wrote either agree with h5py, or are refused with the true cause."""

import os
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest

FOLDER = Path(os.environ.get("TENSORCLI_REFERENCE_DATA", "/nonexistent"), "real-files")
FILES = sorted(str(path.relative_to(FOLDER)) for path in FOLDER.glob("*/*") if h5py.is_hdf5(path))
REFUSALS = {
    "Tables_lzo1.h5": ("lzo",),
    "tfilters.h5": ("myfilter", "external raw file"),
    "tvms.h5": ("VAX",),
    "float.h5": ("quad-precision",),
    "times-nested-be.h5": ("time32", "time64"),
    "tcomplex.h5": ("quad-precision",),
    "attr-u16.h5": ("uint128",),
    "textlinktar.h5": ("dangling external link",),
    "tall.h5": ("udlink",),
    "twithub.h5": ("udlink",),
    "trefer_attr.h5": ("new-style reference",),
}
# h5py misreads these.
NO_JUDGE = ("float8_e4m3fn",)


def check_stats(entry, values):
    finite = np.abs(values) if values.dtype.kind == "c" else values
    finite = finite[np.isfinite(finite)].astype("f8")
    stats = entry["stats"]
    assert (entry["shape"], stats["count"]) == (list(values.shape), values.size)
    if finite.size:
        assert [stats["min"], stats["max"]] == pytest.approx([finite.min(), finite.max()], rel=1e-6)
        assert stats["mean"] == pytest.approx(finite.mean(), rel=1e-6, abs=1e-9 * np.abs(finite).max())


def values_of(dataset):
    # MATLAB stores an empty array as its shape.
    return np.empty(dataset[()][::-1]) if "MATLAB_empty" in dataset.attrs else np.asarray(dataset[()])


def numbers(path, entries):
    """What h5py reads of the tensors that it can judge."""
    with h5py.File(path) as file:
        datasets = {entry["name"]: file[entry["name"]] for entry in entries if entry["dtype"] not in NO_JUDGE}
        return {name: values_of(each) for name, each in datasets.items() if each.dtype.base.kind in "biufc"}


@pytest.mark.parametrize("name", FILES or ["none"])
def test_real_file(cli, reference_data, name):
    path, causes = reference_data / "real-files" / name, REFUSALS.get(Path(name).name, ())

    def run(*arguments):
        outcome = cli(*arguments, "--stored", code=None)
        assert not outcome.code or any(cause in outcome.out + outcome.err for cause in causes), outcome
        return outcome

    listed = run("inspect", path, "--json").json["tensors"]
    for entry in {entry["dtype"]: entry for entry in listed if entry["shape"] is not None}.values():
        run("print", entry["address"])
    # A few tensors would take most of the suite's time.
    large = [f"--exclude={entry['name']}" for entry in listed if (entry["nbytes"] or 0) > 1 << 24]
    if len(large) == len(listed):
        run("copy", path, "plain.h5")
        return
    entries = run("inspect", path, "--attrs", "--stats", "--json", *large).json["tensors"]
    assert all(any(cause in entry["error"] for cause in causes) for entry in entries if "error" in entry)
    entries = [entry for entry in entries if "error" not in entry and entry["shape"] is not None]
    expected = numbers(path, entries)
    for entry in entries:
        if entry["name"] in expected:
            check_stats(entry, expected[entry["name"]])
    for copy, options in {"plain.h5": (), "packed.h5": ("--compression", "gzip:1", *large)}.items():
        if run("copy", path, copy, *options).code:
            cli("copy", path, copy, *options, "--stored", "--skip-unsupported")
        else:
            run("diff", copy, path, "--attrs", *large)
        for tensor, values in numbers(copy, entries).items():
            np.testing.assert_array_equal(values, expected[tensor], strict=True)
