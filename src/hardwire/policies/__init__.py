"""Parameterized families of machines."""
