"""Typed option groups and their validation."""
