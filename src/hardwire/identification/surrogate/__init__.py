"""The surrogate: a compiled Bayesian dynamics model, fitted to real transitions.

Learners run episodes in it instead of on the plant. The public API calls it the fast model.
"""
