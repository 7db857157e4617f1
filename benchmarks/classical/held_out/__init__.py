"""Cases that test generalization: the learners were not developed on these plants."""
