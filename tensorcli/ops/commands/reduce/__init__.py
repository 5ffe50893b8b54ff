"""`reduce`: over whole axes, or over groups of positions and with weights."""
