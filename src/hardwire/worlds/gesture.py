"""Darrell and Pentland's active gesture recognition task.

A camera observes a coarse view of the user, and the detail of only the body part that it faces.
"""

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import spaces

from hardwire.errors import InputError, suggest_names

FACES = ("neutral", "smile", "surprise")
HANDS = ("neutral", "point", "open")
NOBODY = "nobody"
USERS = (NOBODY, *map("-".join, itertools.product(FACES, ("down", *HANDS), ("down", *HANDS))))
"""All user states, as FACE-LEFT-RIGHT. An arm is either "down" or the pose of its hand."""

_OBSERVATION_SYMBOLS = {
    "person": ("absent", "present"),
    "left_arm": ("down", "out"),
    "right_arm": ("down", "out"),
    "camera": ("body", "head", "left", "right"),
    "face": ("unseen", *FACES),
    "left_hand": ("unseen", *HANDS),
    "right_hand": ("unseen", *HANDS),
}
_ACTION_SYMBOLS = ("look_body", "look_head", "look_left", "look_right", "accept")
_ACCEPT_ACTION = _ACTION_SYMBOLS.index("accept")
_DETAIL_FEATURES = ("face", "left_hand", "right_hand")
"""The features that are observable at camera positions 1, 2 and 3."""
_TRUE_ACCEPT_REWARD = 1.0
_FALSE_ACCEPT_REWARD = -10.0


class Gesture(gymnasium.Env[dict[str, int], int]):
    """The reward is 1 for accepting `target`, -10 for accepting another user, and 0 for sensing.

    An episode shows `target` with probability `share`. A face or hand is misread with probability
    `noise`. `reset(options={"case": user})` selects one user state from `cases`.
    """

    metadata = {  # noqa: RUF012
        "render_modes": [],
        "symbols": _OBSERVATION_SYMBOLS | {"action": _ACTION_SYMBOLS},
    }
    cases: Sequence[str] = USERS

    def __init__(
        self, target: str = "smile-down-point", share: float = 0.5, noise: float = 0.0
    ) -> None:
        for name, value in (("share", share), ("noise", noise)):
            if not (isinstance(value, numbers.Real) and 0 <= value <= 1):
                raise InputError(f"Gesture: {name} must be a number from 0 to 1, not {value!r}.")
        self.label = _parse_user_state(target)
        self.share = share
        self.noise = noise
        self._distractors = [user for user in USERS if user != self.label]
        # Unlike a dict, a list of pairs is not sorted by `spaces.Dict`.
        self.observation_space: Any = spaces.Dict(
            [
                (name, spaces.Discrete(len(symbols)))
                for name, symbols in _OBSERVATION_SYMBOLS.items()
            ]
        )
        self.action_space: Any = spaces.Discrete(len(_ACTION_SYMBOLS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, int], dict[str, Any]]:
        super().reset(seed=seed)
        if options and "case" in options:
            self.user = _parse_user_state(options["case"])
        elif self.np_random.random() < self.share:
            self.user = self.label
        else:
            self.user = self._distractors[self.np_random.integers(len(self._distractors))]
        # An absent user has no detail feature, and an arm that is down has no hand feature.
        self._detail_codes = {
            feature: _OBSERVATION_SYMBOLS[feature].index(symbol)
            for feature, symbol in zip(_DETAIL_FEATURES, self.user.split("-"), strict=False)
            if symbol in _OBSERVATION_SYMBOLS[feature]
        }
        self._camera_position = 0
        return self._build_observation(), {}

    def step(self, action: int) -> tuple[dict[str, int], float, bool, bool, dict[str, Any]]:
        if action == _ACCEPT_ACTION:
            reward = _TRUE_ACCEPT_REWARD if self.user == self.label else _FALSE_ACCEPT_REWARD
            return self._build_observation(), reward, True, False, {}
        self._camera_position = int(action)
        return self._build_observation(), 0.0, False, False, {}

    def _build_observation(self) -> dict[str, int]:
        observation = {
            "person": int("face" in self._detail_codes),
            "left_arm": int("left_hand" in self._detail_codes),
            "right_arm": int("right_hand" in self._detail_codes),
            "camera": self._camera_position,
            **dict.fromkeys(_DETAIL_FEATURES, 0),
        }
        if self._camera_position == 0:
            return observation
        feature = _DETAIL_FEATURES[self._camera_position - 1]
        if feature in self._detail_codes:
            code = self._detail_codes[feature]
            if self.noise and self.np_random.random() < self.noise:
                # Draw one of the other two codes from 1 to 3.
                code = 1 + (code + int(self.np_random.integers(2))) % 3
            observation[feature] = code
        return observation


def _parse_user_state(user: Any) -> str:
    """Return the element of USERS that `user`, a string or a sequence of symbols, denotes."""
    name = "-".join(map(str, user)) if isinstance(user, tuple | list) else str(user)
    name = name.lower().replace(",", "-").replace(" ", "")
    if name not in USERS:
        raise InputError(
            f'Gesture: "{user}" is not a user state. Specify the face, the left arm and the right '
            f"arm, as in smile-down-point.{suggest_names(name, USERS)}"
        )
    return name
