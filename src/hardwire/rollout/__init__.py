"""Execution of episodes."""
