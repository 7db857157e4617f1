"""Gaines and Quarmby's fast model: policy search in a surrogate model, to save real steps."""
