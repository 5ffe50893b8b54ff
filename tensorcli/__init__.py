"""A command line for tensor files. The modules are internal; the commands are the interface."""

__version__ = "1.0.0"
