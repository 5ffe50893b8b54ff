"""Addresses, regions, layouts, dtypes and the protocols that the other layers meet through."""
