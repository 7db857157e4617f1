"""User-defined plants, run in Python or compiled by Numba."""
