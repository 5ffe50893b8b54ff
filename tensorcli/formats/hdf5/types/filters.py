"""A dataset's filter pipeline: what it is called, and whether it can be run."""

from typing import NamedTuple

from h5py import h5z

from tensorcli.core.errors import TensorError
from tensorcli.formats.hdf5.library import Id, to_text

GZIP, SHUFFLE, FLETCHER32, SZIP, NBIT, SCALEOFFSET = range(1, 7)
BZIP2, LZF, BLOSC, LZ4, BITSHUFFLE, ZSTD, BLOSC2 = 307, 32000, 32001, 32004, 32008, 32015, 32026

_BUILT_IN = {
    GZIP: "gzip",
    SHUFFLE: "shuffle",
    FLETCHER32: "fletcher32",
    SZIP: "szip",
    NBIT: "nbit",
    SCALEOFFSET: "scaleoffset",
    LZF: "lzf",
}
_LOSSLESS_PLUGINS = {
    BZIP2: "bzip2",
    BLOSC: "blosc",
    LZ4: "lz4",
    BITSHUFFLE: "bitshuffle",
    ZSTD: "zstd",
    BLOSC2: "blosc2",
}
_NAMES = {
    **_BUILT_IN,
    **_LOSSLESS_PLUGINS,
    305: "lzo",
    32013: "zfp",
    32017: "sz",
    32024: "sz3",
    32028: "sperr",
}
_BLOSC2_TRUNCATES = 4


class Filter(NamedTuple):
    code: int
    values: tuple[int, ...] = ()
    # What the file calls it.
    title: str = ""

    @property
    def name(self) -> str:
        return _NAMES.get(self.code) or self.title or f"filter {self.code}"

    @property
    def level(self) -> int | None:
        if self.code not in (GZIP, ZSTD) or not self.values:
            return None
        # zstd's fast levels are negative, and stored unsigned.
        return self.values[0] - (self.values[0] >> 31 << 32)

    @property
    def compresses(self) -> bool:
        return self.code not in (SHUFFLE, FLETCHER32)

    @property
    def is_lossless(self) -> bool:
        """Whether it is known to give back any values of the dataset's type."""
        if self.code == SCALEOFFSET:
            return self.values[:2] == (h5z.SO_INT, h5z.SO_INT_MINBITS_DEFAULT)
        if self.code == BLOSC2:
            return self.values[5:6] != (_BLOSC2_TRUNCATES,)
        return self.code in _BUILT_IN or self.code in _LOSSLESS_PLUGINS


Pipeline = tuple[Filter, ...]


def read_pipeline(creation: Id) -> Pipeline:
    found = map(creation.get_filter, range(creation.get_nfilters()))
    return tuple(Filter(code, tuple(values), to_text(title)) for code, _, values, title in found)


def compression_text(pipeline: Pipeline) -> str | None:
    steps = [step for step in pipeline if step.compresses]
    return (
        "+".join(step.name if step.level is None else f"{step.name}:{step.level}" for step in steps) or None
    )


def require_filters(pipeline: Pipeline) -> None:
    """Make the library able to run the pipeline, or say which filter it lacks."""
    for step in pipeline:
        if step.code not in _BUILT_IN:
            import hdf5plugin  # noqa: F401 - importing it registers its filters
        if not h5z.filter_avail(step.code):
            raise TensorError(
                f"it needs the HDF5 filter {step.name} (number {step.code}), which is not installed",
                "Put that filter's plugin in a folder on HDF5_PLUGIN_PATH.",
            )
