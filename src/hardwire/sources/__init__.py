"""Adapters from external systems to a simulator or a policy."""
