"""Extraction of the gains from a machine with the PID architecture."""

import collections

from hardwire.evaluation.metrics import PidGains
from hardwire.machine import Linear, Machine, Scaled


def extract_pid_gains(machine: Machine) -> PidGains:
    """Return the parallel-form PID gains of `machine`, in the units of its input and output.

    The part of a signal's name before any underscore identifies its role: "error", "integral",
    "trend" (the filtered derivative) or "demand" (the output before saturation).
    """
    # The keys are (role of the signal, operand name). A delayed operand has the prefix "last ".
    weights: dict[tuple[str, str], float] = collections.defaultdict(float)
    signal_names = {}
    for signal in machine.signals:
        if signal.name.endswith("_change"):
            continue
        role = signal.name.partition("_")[0]
        signal_names[role] = signal.name
        for term in signal.element.terms:
            operand = f"last {term.of}" if term.last else term.of
            weights[role, operand] += term.weight / 2**signal.element.shift

    coders = {spec.name: spec.coder for spec in machine.inputs if isinstance(spec.coder, Linear)}
    measurement = min(coders, key=lambda name: weights["error", name] + weights["trend", name])
    (output_spec,) = machine.outputs
    assert isinstance(output_spec.decoder, Scaled)
    period = machine.period or 1.0
    scale = output_spec.decoder.scale / coders[measurement].scale
    error_signal = signal_names.get("error", "")
    derivative_signal = signal_names.get("trend", "")
    filter_rate = max(1 - weights["trend", f"last {derivative_signal}"], 1e-9)
    # The derivative of a measurement that wraps reads its change from a signal.
    change_weight = weights["trend", measurement] + weights["trend", f"{measurement}_change"]
    derivative_gain = -scale * weights["demand", derivative_signal] * change_weight
    return PidGains(
        kp=scale * weights["demand", error_signal],
        ki=scale * weights["integral", error_signal] / period,
        kd=derivative_gain / filter_rate * period + 0.0,  # Adding 0.0 turns -0.0 into 0.0.
        filter=period * (1 - filter_rate) / filter_rate,
        measurement=measurement,
        period=machine.period,
    )
