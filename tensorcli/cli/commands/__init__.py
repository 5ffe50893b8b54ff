"""A module for each command, with its `command` function and `EXAMPLES`; only the one that runs is imported."""
