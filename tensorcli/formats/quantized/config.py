"""What the files beside a checkpoint say about its quantization."""

import json
from functools import cached_property
from typing import Any, TypeGuard

from tensorcli.core.errors import TensorError, TransferError
from tensorcli.core.regions import Shape
from tensorcli.storage.source import ByteSource

_MOST_BYTES = 16 << 20
# AutoGPTQ and AutoAWQ wrote files of their own before transformers knew them.
_OLDER_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 < value < 1 << 60


def _as_block(value: object) -> Shape | None:
    return tuple(value) if isinstance(value, list) and value and all(map(is_count, value)) else None


class Config:
    """A checkpoint's configuration. It is read only if a scheme asks, since most parts need none."""

    def __init__(self, checkpoint: ByteSource) -> None:
        self._checkpoint = checkpoint

    def _read(self, filename: str) -> dict[str, Any]:
        if not isinstance(file := self._checkpoint.sibling(filename), ByteSource):
            return {}
        try:
            return as_object(json.loads(file.read(0, _MOST_BYTES)))
        except (ValueError, RecursionError) as error:
            raise TensorError(f"{file.label} is not valid JSON ({error})") from error

    @cached_property
    def _model(self) -> dict[str, Any]:
        return self._read("config.json")

    def _find(self) -> dict[str, Any]:
        model = self._model
        for holder in (model, as_object(model.get("text_config"))):
            if stated := as_object(holder.get("quantization_config") or holder.get("compression_config")):
                return stated
        for filename, method in _OLDER_FILES.items():
            if stated := self._read(filename):
                return {"quant_method": method, **stated}
        return {}

    @cached_property
    def _outcome(self) -> tuple[dict[str, Any], str]:
        try:
            return self._find(), ""
        except TensorError as error:
            return {}, error.cause
        except TransferError as error:
            # A signed URL opens only its own file. Weights that need no configuration stay readable.
            return {}, error.explained.cause
        except OSError as error:
            return {}, f"it cannot be read: {error.strerror}"

    @property
    def settings(self) -> dict[str, Any]:
        return self._outcome[0]

    @property
    def fault(self) -> str:
        """Why the configuration could not be read, if it could not."""
        return self._outcome[1]

    @property
    def method(self) -> str:
        return str(self.settings.get("quant_method") or "").lower()

    def architecture(self, layer: str) -> str:
        """The `model_type` of the model that has this layer, which may be a part of a larger one."""
        if self.fault:
            raise TensorError(
                f"the order of its axes depends on the config.json beside the file, and {self.fault}",
                "Put the model's config.json there, or read the parts with --stored.",
            )
        inner = self._model.get("decoder" if layer.startswith("decoder.") else "text_config")
        return str(as_object(inner).get("model_type") or self._model.get("model_type"))

    def require(self, *methods: str) -> None:
        if self.method in methods:
            return
        if self.method:
            raise TensorError(
                f"its quant_method, {self.method!r}, is not one that tensorcli reads for such parts",
                "Dequantize it with its own library, or read the parts with --stored.",
            )
        why = self.fault or "there is none"
        raise TensorError(
            f"its meaning depends on the quantization_config of a config.json beside the file, and {why}",
            "Put the model's config.json there, or read the parts with --stored.",
        )

    @property
    def groups(self) -> list[dict[str, Any]]:
        """How each group of layers is quantized, as compressed-tensors states it."""
        groups = as_object(self.settings.get("config_groups")).values()
        return [weights for group in groups if (weights := as_object(as_object(group).get("weights")))]

    def blocks(self) -> list[Shape]:
        """The blocks that a scale is said to cover, on the last axes."""
        stated = [self.settings.get("weight_block_size")]
        for group in self.groups:
            stated += [group.get("block_structure"), [group.get("group_size")]]
        return [block for each in stated if (block := _as_block(each))]
