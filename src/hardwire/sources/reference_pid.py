"""A floating-point PID controller that serves as a baseline."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

from hardwire.config.validators import validate_float
from hardwire.errors import InputError, OptionError


@dataclass(frozen=True)
class PID:
    """The control law `kp e + ki ∫e dt − kd d(measurement)/dt`, with e = set point − measurement.

    Time is in seconds, or in steps if the source has no period. `filter` is the time constant of
    the first-order filter on the derivative. The integral term is clamped to the output's range.
    """

    kp: float
    ki: float = 0.0
    kd: float = 0.0
    filter: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            minimum = 0 if field.name == "filter" else -math.inf
            try:
                validate_float(field.name, getattr(self, field.name), minimum=minimum)
            except OptionError as error:
                raise InputError(f"PID({field.name}=...) {error.reason}") from None

    @classmethod
    def parse(cls, text: str) -> PID:
        """Parse `text` of the form `pid:2,0.1,5` or `pid:kp=2,ki=0.1`."""
        try:
            items = [item.rpartition("=") for item in text.partition(":")[2].lower().split(",")]
            keywords = {name.strip(): float(value) for name, _, value in items if name}
            return cls(*(float(value) for name, _, value in items if not name), **keywords)
        except ValueError, TypeError:
            raise InputError(
                f'`baseline` takes pid:KP,KI,KD, as in pid:2,0.1,0, not "{text}".'
            ) from None

    def start(self, period: float, low: float, high: float) -> Callable[[float, float], float]:
        """Return a stateful function from the measurement and the set point to the output.

        The function is for one episode. Its output is saturated at `low` and `high`.
        """
        integral = min(max(0.0, low), high)
        filtered_derivative = 0.0
        previous_measurement = math.nan

        def compute_output(measurement: float, setpoint: float) -> float:
            nonlocal integral, filtered_derivative, previous_measurement
            change = 0.0 if math.isnan(previous_measurement) else measurement - previous_measurement
            filtered_derivative += (change - filtered_derivative * period) / (period + self.filter)
            previous_measurement = measurement
            error = setpoint - measurement
            integral = min(max(integral + self.ki * period * error, low), high)
            unsaturated_output = self.kp * error + integral - self.kd * filtered_derivative
            return min(max(unsaturated_output, low), high)

        return compute_output
