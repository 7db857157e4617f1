"""Readers that convert files and DataFrames to raw columns, independent of any learning task."""
