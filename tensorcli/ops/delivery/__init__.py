"""Writing or showing what `reduce`, `sort`, `scan` and `transform` compute, for one tensor or many."""
