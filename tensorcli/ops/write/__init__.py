"""Destinations, and the conversion of values and attributes before they are written."""
