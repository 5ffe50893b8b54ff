"""Bytes, wherever they are: sources, arrays within them, caches and transactions. It knows no format."""
