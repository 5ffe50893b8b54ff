"""Quantized checkpoints: several stored tensors, the parts, that read as one weight."""
