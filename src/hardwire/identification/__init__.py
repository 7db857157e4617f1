"""Models and statistics that are estimated from data."""
