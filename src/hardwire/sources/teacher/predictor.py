"""Calls of a teacher's function or `predict` method with the keywords that it accepts."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hardwire.sources.teacher.stable_baselines import is_model

_MASK_PARAMETERS = ("action_masks", "action_mask")
_PREDICT_PARAMETERS = ("deterministic", "state", "episode_start")


class Predictor:
    """Calls `model`, or its `predict` method if it has one.

    `is_action` distinguishes an action from the pair `(action, state)`.
    """

    def __init__(self, model: Any, is_action: Callable[[Any], bool]) -> None:
        self._has_predict = hasattr(model, "predict")
        self._function = model.predict if self._has_predict else model
        self._is_action = is_action
        parameters = _get_extra_parameters(self._function)
        supported_keywords = (
            (*_MASK_PARAMETERS, *_PREDICT_PARAMETERS) if self._has_predict else _MASK_PARAMETERS
        )
        self._declared_keywords = {
            parameter.name for parameter in parameters if parameter.name in supported_keywords
        }
        self._required_keywords = {
            parameter.name for parameter in parameters if parameter.default is parameter.empty
        } & self._declared_keywords
        self.is_estimator = (
            self._has_predict and hasattr(model, "get_params") and not self._declared_keywords
        )
        """Whether `model` is a scikit-learn estimator, which takes rows of flattened inputs."""
        self._variadic_keywords: set[str] = set()
        """The keywords to pass through `**kwargs`, except those that `model` has rejected."""
        is_variadic = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if self._has_predict and is_variadic and not self.is_estimator:
            self._variadic_keywords = {
                "deterministic",
                "state",
                "action_masks",
            } - self._declared_keywords
        names = [*self._declared_keywords, *self._variadic_keywords]
        self.mask_parameter = next((name for name in names if name in _MASK_PARAMETERS), None)
        declares_mask = self.mask_parameter in self._declared_keywords
        self.requires_mask = self.mask_parameter in self._required_keywords or (
            declares_mask and is_model(model)
        )
        self.supports_batches = self.is_estimator or (
            is_model(model) and not self.mask_parameter and not hasattr(model, "reset")
        )

    def begin_episode(self) -> Callable[[Any, Any], Any]:
        """Return a function from an observation and a mask to an action, with recurrent state."""
        state = None
        is_episode_start = True

        def predict_action(observation: Any, mask: Any) -> Any:
            nonlocal state, is_episode_start
            result = self._call_predict(observation, state, np.array([is_episode_start]), mask)
            is_episode_start = False
            if self._is_pair(result) and (result[1] is None or self._is_action(result[0])):
                result, state = result
            return result

        return predict_action

    def predict_batch(self, observations: Any, state: Any, episode_start: Any) -> tuple[Any, Any]:
        """Return the actions for `observations`, and the next recurrent state or None."""
        result = self._call_predict(observations, state, episode_start, None)
        return result if self._is_pair(result) else (result, None)

    def _is_pair(self, result: Any) -> bool:
        return self._has_predict and isinstance(result, tuple) and len(result) == 2

    def _call_predict(self, observation: Any, state: Any, episode_start: Any, mask: Any) -> Any:
        values = {"deterministic": True, "state": state, "episode_start": episode_start}
        if self.mask_parameter:
            values[self.mask_parameter] = mask
        # None would replace a default, such as an initial state.
        keywords = {
            name: value
            for name, value in values.items()
            if name in self._required_keywords
            or (
                value is not None
                and (name in self._declared_keywords or name in self._variadic_keywords)
            )
        }
        try:
            return self._function(observation, **keywords)
        except TypeError as error:
            # `**kwargs` may be forwarded to a function that takes fewer keywords.
            rejected_keywords = {
                name
                for name in self._variadic_keywords
                if f"keyword argument '{name}'" in str(error)
            }
            if not rejected_keywords:
                raise
        self._variadic_keywords -= rejected_keywords
        return self._call_predict(observation, state, episode_start, mask)


def _get_extra_parameters(function: Any) -> list[inspect.Parameter]:
    """Return the parameters after the first, which takes the observation even if named `state`."""
    try:
        return list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # A function written in C may have no signature.
        return []
