"""One package for each learning algorithm. No learner imports another."""
