"""Numerical algorithms that do not depend on the machine model."""
