"""Codes that no scheme explains. They are refused, so that they are never taken for weights."""

from tensorcli.core.errors import TensorError
from tensorcli.formats.quantized.parts import BYTES, Checkpoint, Weight, missing, refused, split_module

# The last part of the name of the codes, and that of a tensor which must be beside them.
_SCHEMES = {
    ("W_q", "scale"): "hqq",
    ("q_weight", "q_scale"): "exl2",
    ("B", "s"): "marlin",
    ("codes", "codebooks"): "aqlm",
    ("weight", "biases"): "mlx",
    ("_weight_qdata", "_weight_scale"): "torchao",
    ("_data", "_scale"): "quanto",
    ("bitmask", "compressed"): "sparse-bitmask",
    ("weight_packed", "weight_codebook"): "lut-b",
}


def recognise(file: Checkpoint, name: str) -> Weight | None:
    (module, last), kind = split_module(name), file.type_of(name)
    for (codes, other), scheme in _SCHEMES.items():
        if last == codes and file.present(module + other):
            error = TensorError(
                f"it is quantized as {scheme}, which tensorcli does not read",
                "Dequantize it with its own library, or read the parts with --stored.",
            )
            # quanto's parts are named after the weight, and the others' after its layer.
            return refused(f"{module.removesuffix('weight.')}weight", scheme, (name, module + other), error)
    is_named = last in ("weight", "weight_packed") or file.scale_of(name)
    if not (is_named and kind.startswith((*BYTES, "float8", "float4"))):
        return None
    # Some files hold plain 8-bit floats. So a missing scale is an error only if other layers have one, or the
    # configuration says so.
    if (
        last == "weight_packed"
        or (kind.startswith("float8") and file.has_scaled_floats)
        or file.config.method
    ):
        error = missing(f"{module}weight_scale")
        if file.scale_of(name):
            error = TensorError(
                f"its quant_method, {file.config.method!r}, is not one that tensorcli reads for such parts",
                "Dequantize it with its own library, or read the parts with --stored.",
            )
        parts = file.present(name, file.scale_of(name) or "")
        return refused(name.removesuffix("_packed"), "unknown", parts, error)
    return None
