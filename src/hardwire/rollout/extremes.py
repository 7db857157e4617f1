"""A compiled callback that tracks the minimum and maximum of each input during a rollout."""

from hardwire._jit import Pointer, compile_callback


def get_tracker_address() -> int:
    """Return the address of `_track_extremes` as a C function, to be called at each step."""
    return compile_callback(_track_extremes)


def _track_extremes(input_count: Pointer, _: Pointer, inputs: Pointer, extremes: Pointer) -> int:
    """Update `extremes`, which holds a (minimum, maximum) pair for each of the `inputs`."""
    for i in range(input_count[0]):
        extremes[2 * i] = min(extremes[2 * i], inputs[i])
        extremes[2 * i + 1] = max(extremes[2 * i + 1], inputs[i])
    return 0
