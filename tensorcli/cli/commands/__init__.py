"""A module for each command, with its `command` and `EXAMPLES`. Only the one that runs is imported."""
