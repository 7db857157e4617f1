"""Loading of recorded time series, and their segmentation into uniformly sampled runs."""
