"""Comparing two tensors, or their attributes."""
