"""Benchmarks of hardwire against other libraries. Run each as `python -m benchmarks.NAME`."""
