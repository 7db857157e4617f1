"""The public functions. Each validates its options, opens the source and returns a result."""
