"""safetensors files, and the sharded checkpoints that a `*.safetensors.index.json` lists."""

from tensorcli.formats.safetensors.reader import open_container
from tensorcli.formats.safetensors.writer import Writer

__all__ = ["Writer", "open_container"]
