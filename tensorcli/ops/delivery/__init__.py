"""What `reduce`, `sort`, `scan` and `transform` compute, for one tensor or many: written, or shown."""
