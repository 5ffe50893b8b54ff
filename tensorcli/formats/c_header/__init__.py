"""Tensors as arrays in a header for C and C++."""
