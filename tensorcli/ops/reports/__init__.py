"""What commands found, as data for the renderers."""
