"""What a renderer asks of a tensor: windows, heat maps, and commands that show a place."""
