"""Machine-to-machine transformations."""
