"""Components that learners share: the training driver, policy selection, pruning and cloning."""
