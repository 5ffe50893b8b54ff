"""Destinations, and what happens to values and attributes on their way to one."""
