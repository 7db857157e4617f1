"""Partially observable Markov decision processes: the model, its parser and policy evaluation."""
