"""Reward a decision if the user's Lyapunov function then decreases, and punish it otherwise."""

import math
from collections.abc import Callable

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.learners.threshold.feedback import PerStepFeedback
from hardwire.machine import Machine
from hardwire.machine.runtime.interpreter import UNREADABLE
from hardwire.sources.teacher.adapters import wrap_scalar_function


class LyapunovFeedback(PerStepFeedback):
    def start_training(self, machine: Machine) -> None:
        if self.config.lyapunov is None:
            raise InputError(
                '`method="lyapunov"` requires `lyapunov`, a function of the observation.'
            )
        self._lyapunov_function = wrap_scalar_function(
            self.config.lyapunov, self.runner.simulator, "lyapunov"
        )
        super().start_training(machine)

    def create_step_function(self, observation: Floats, action: Floats) -> Callable[[], int]:
        self.run.restart()
        previous_value: float | None = None

        def run_step() -> int:
            nonlocal previous_value
            if math.isnan(observation.sum()):
                return UNREADABLE
            value = self._lyapunov_function(observation)
            if previous_value is not None:
                if value < previous_value:
                    self.run.reward()
                else:
                    self.run.punish()
            previous_value = value
            return self.run.step_flat(observation, action)

        return run_step
