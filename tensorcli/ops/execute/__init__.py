"""Passes over tensors, and staging in scratch space."""
