"""NumPy's `.npz` files: zip archives of `.npy` members, stored or deflated."""

from tensorcli.formats.npz.reader import open_container
from tensorcli.formats.npz.writer import Writer

__all__ = ["Writer", "open_container"]
