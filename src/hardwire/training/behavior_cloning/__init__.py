"""Fitting the parameters of an architecture to demonstrations."""
