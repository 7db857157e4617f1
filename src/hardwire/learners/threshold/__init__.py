"""Gaines and Quarmby's adaptive threshold controller, with one module for each feedback method."""
