"""Conformance tests of the exports, and model checking of the machine."""
