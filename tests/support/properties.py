"""Example counts that scale with the Hypothesis profile."""

from hypothesis import settings

QUICK_EXAMPLES = 50


def set_examples(quick_count):
    """Return a decorator that gives a property `quick_count` examples in the quick profile."""
    return settings(max_examples=quick_count * settings().max_examples // QUICK_EXAMPLES)
