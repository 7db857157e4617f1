"""Gaines and Quarmby's experiments. Each prints a table, and saves a plot for the docs."""
