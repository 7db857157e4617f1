"""The suite that `make bench` runs: each feature through each interface, compared with a peer."""
