"""The default learner for discrete tasks: optimistic exploration and tabular planning."""
