"""Flags into validated settings, a module for each command."""
