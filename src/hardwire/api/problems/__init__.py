"""One module for each kind of problem that `learn` accepts."""
