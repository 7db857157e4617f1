"""Behavioral cloning of a logged controller by a small machine. See docs/imitation.md."""
