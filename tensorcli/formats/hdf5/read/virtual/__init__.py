"""Virtual datasets, put together here. The library reads a source that it cannot open as fill values."""
