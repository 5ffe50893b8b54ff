"""Bytes, wherever they lie: sources, arrays within them, caches and transactions. It knows no format."""
