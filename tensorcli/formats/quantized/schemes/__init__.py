"""A module for each scheme. Its `recognise` is asked about each tensor that may hold codes."""
