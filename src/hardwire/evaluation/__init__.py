"""Performance metrics of a finished machine."""
