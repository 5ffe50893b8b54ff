"""Addresses, regions, layouts, dtypes, and the interfaces that the other layers share."""
