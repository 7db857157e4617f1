"""Streams of episode seeds."""

import numpy as np

from hardwire.rollout.seeds import SeedPurpose, SeedStream


def test_streams_with_different_purposes_are_disjoint():
    seeds = np.concatenate([SeedStream(3, purpose).take_seeds(100_000) for purpose in SeedPurpose])
    assert len(np.unique(seeds)) == len(seeds)
