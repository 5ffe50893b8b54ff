"""A Zarr store in a zip, at its top or in the one folder that was zipped."""

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container
from tensorcli.formats.base import ReadContext
from tensorcli.formats.zarr.reader import ZarrStore
from tensorcli.storage.locations import is_store
from tensorcli.storage.source import ByteSource, Folder
from tensorcli.storage.zip_folder import ZipFolder


def open_container(source: ByteSource, context: ReadContext) -> Container:
    folder: Folder = ZipFolder(source, context.caches)
    while not is_store(folder):
        # macOS adds a folder of its own to what it zips.
        names = [name for name in folder.names() if name != "__MACOSX"]
        inside = [each for each in map(folder.find, names) if isinstance(each, Folder)]
        if len(inside) != 1:
            raise TensorError(
                "the zip is not of one Zarr store", "Unpack it with unzip, and name the folder."
            )
        folder = inside[0]
    return ZarrStore(folder, context, source.label)
