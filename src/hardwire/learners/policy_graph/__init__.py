"""Small policy graphs for a POMDP with a known model. See docs/pomdp.md for the method."""
