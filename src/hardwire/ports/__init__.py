"""The inputs and outputs that a source declares, and their quantization."""
