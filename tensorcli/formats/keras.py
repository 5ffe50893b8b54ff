"""The weights in a `.keras` file, which is a zip that has them as one HDF5 or `.npz` file."""

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container
from tensorcli.formats.base import ReadContext
from tensorcli.formats.signatures import KERAS_WEIGHTS
from tensorcli.storage.source import ByteSource
from tensorcli.storage.zip_folder import ZipFolder


def open_container(source: ByteSource, context: ReadContext) -> Container:
    weights = next(filter(None, map(ZipFolder(source, context.caches).find, KERAS_WEIGHTS)), None)
    if not isinstance(weights, ByteSource):
        raise TensorError(f"it has no {KERAS_WEIGHTS[0]}", "Save the model with its weights.")
    weights.label = source.label
    return context.open(weights)
