"""The command line. It turns options into validated settings, and has a module for each command."""
