"""The VecNormalize statistics that a Stable-Baselines3 model was trained with."""

import logging
import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hardwire.errors import InputError

_log = logging.getLogger("hardwire")


def find_normalizer(model: Any, model_path: Path | None, option: str) -> Callable[[Any], Any]:
    """Return the function that normalizes observations for `model`, which may be the identity.

    `model_path` is the file that `model` was loaded from, if known. A saved model holds no
    statistics, but it holds its last training observation: as the model received it (`_last_obs`)
    and, under VecNormalize, before normalization (`_last_original_obs`).
    """
    if not hasattr(model, "get_vec_normalize_env"):
        return _keep_observation
    normalizer = model.get_vec_normalize_env()
    if normalizer is None and model_path and _can_be_normalized(model):
        normalizer = _load_statistics(model, model_path)
    if normalizer is None and _is_normalized(model):
        location = model_path or f"`{option}`"
        remedy = (
            f"Save them as {model_path.with_name('vecnormalize.pkl')}, or load"
            if model_path
            else "Load"
        )
        raise InputError(
            f"{location}: the model was trained with VecNormalize, and its statistics are "
            f"missing. {remedy} the model in a Python file with "
            f'env=VecNormalize.load(statistics, env), and set `{option}="file.py:model"`. If it '
            f"had norm_obs=False, set `{option}` to a function that returns the model's action."
        )
    return _keep_observation if normalizer is None else normalizer.normalize_obs


def _keep_observation(observation: Any) -> Any:
    return observation


def _get_last_observations(model: Any) -> tuple[Any, Any]:
    """Return the last training observation before and after normalization, each possibly None.

    Stable-Baselines3 has no public accessor for them.
    """
    return model._last_original_obs, model._last_obs


def _can_be_normalized(model: Any) -> bool:
    raw_observation, last_observation = _get_last_observations(model)
    return raw_observation is not None or last_observation is None


def _is_off_policy(model: Any) -> bool:
    """Return whether `model` is off-policy.

    Such a model sets `_last_original_obs` even without VecNormalize, to its previous observation.
    """
    return hasattr(model, "replay_buffer")


def _is_normalized(model: Any) -> bool:
    """Return whether the last observations of `model` prove that it used VecNormalize."""
    raw_observation, last_observation = _get_last_observations(model)
    if raw_observation is None or not _is_off_policy(model):
        return raw_observation is not None
    space = model.observation_space
    if last_observation is None or not _contains_batch(space, raw_observation):
        return False
    dtypes = [
        [array.dtype for array in _list_arrays(batch)]
        for batch in (raw_observation, last_observation)
    ]
    return dtypes[0] != dtypes[1] or not _contains_batch(space, last_observation)


def _contains_batch(space: Any, batch: Any) -> bool:
    if isinstance(batch, Mapping):
        return all(_contains_batch(space[key], item) for key, item in batch.items())
    return all(space.contains(np.asarray(row)) for row in batch)


def _list_arrays(batch: Any) -> list[Any]:
    return [batch[key] for key in sorted(batch)] if isinstance(batch, Mapping) else [batch]


def _load_statistics(model: Any, model_path: Path) -> Any:
    """Return the VecNormalize that was saved with `model`, or None if there is none."""
    path = _find_statistics(model_path)
    if path is None:
        return None
    try:
        # VecNormalize.load does the same, then attaches an environment.
        normalizer = pickle.loads(path.read_bytes())
        is_match = _is_match(normalizer, model)
    except Exception as error:  # Unpickling can run any code.
        raise InputError(
            f"{path}: cannot be read as the VecNormalize statistics of {model_path.name} "
            f"({error}). Save them again with VecNormalize.save, or move the file."
        ) from error
    if not is_match:
        return None
    _log.warning("%s is used with the VecNormalize statistics in %s.", model_path.name, path)
    return normalizer


def _is_match(normalizer: Any, model: Any) -> bool:
    """Return whether `normalizer` is consistent with the space and last observation of `model`."""
    if normalizer.observation_space != model.observation_space:
        return False
    raw_observation, last_observation = _get_last_observations(model)
    if not _is_off_policy(model) or raw_observation is None or last_observation is None:
        return True
    raw, normalized, expected = (
        np.concatenate(_list_arrays(batch), axis=None, dtype=float)
        for batch in (raw_observation, normalizer.normalize_obs(raw_observation), last_observation)
    )
    return bool(np.linalg.norm(normalized - expected) <= np.linalg.norm(raw - expected))


def _find_statistics(model_path: Path) -> Path | None:
    """Return the statistics file for `model_path`, trying the most specific convention first."""
    siblings = {path: _remove_marker(path.stem) for path in model_path.parent.glob("*.pkl")}
    model_name = _simplify_name(model_path.stem)
    conventions = (
        # CheckpointCallback's NAME_vecnormalize_1000_steps.pkl, or NAME_vecnormalize.pkl
        [path for path, name in siblings.items() if name == model_name],
        # RL Zoo's ENV_ID/vecnormalize.pkl, for ENV_ID.zip
        [path for path in [model_path.with_suffix("") / "vecnormalize.pkl"] if path.is_file()],
        # vec_normalize.pkl, as in Stable-Baselines3's examples and on the Hugging Face Hub
        [path for path, name in siblings.items() if name == ""],
        # RL Zoo's, for best_model.zip and checkpoints
        [
            path
            for path in model_path.parent.glob("*/vecnormalize.pkl")
            if model_path.stem.startswith(("best_model", "rl_model_"))
            and path.with_name("config.yml").is_file()
        ],
    )
    paths = next(filter(None, conventions), [])
    if len(paths) > 1:
        names = " and ".join(sorted(map(str, paths)))
        raise InputError(
            f"{model_path}: its VecNormalize statistics are ambiguous between {names}. Move the "
            "files that belong to other models."
        )
    return paths[0] if paths else None


def _remove_marker(stem: str) -> str | None:
    """Return the simplified `stem` without "vecnormalize", or None if it lacks that word."""
    name = _simplify_name(stem)
    return name.replace("vecnormalize", "") if "vecnormalize" in name else None


def _simplify_name(stem: str) -> str:
    return re.sub(r"[-_.]", "", stem.casefold())
