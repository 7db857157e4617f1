"""Resolution of a source (an id, a file, a factory or an object) to a Simulator."""

import contextlib
import functools
import importlib
import os
import runpy
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium

import hardwire.worlds  # noqa: F401  Registers the built-in environment ids.
from hardwire.config.options import NO_OPTIONS, Options, ProblemKind
from hardwire.errors import InputError, suggest_names
from hardwire.rollout.python_loop import format_user_exception, is_library
from hardwire.rollout.simulator import Simulator
from hardwire.sources.gymnasium.environment import GymnasiumSimulator
from hardwire.sources.local_imports import ImportDirectory, enable_local_imports
from hardwire.sources.plant.definition import Plant
from hardwire.sources.plant.interpreted import InterpretedPlant
from hardwire.sources.plant.parameters import override_parameter_ranges, randomize_parameters
lazy from hardwire.advice.advisor import AdviceSet
lazy from hardwire.sources.fmi.simulator import open_fmu
lazy from hardwire.sources.plant.compiled import compile_plant
lazy from hardwire.sources.python_control import convert_to_plant

_SUPPORTED_SOURCES = (
    "a Plant, a Gymnasium environment, a python-control system, or a function that returns one"
)
_user_module_names: set[str] = set()
"""The user's modules that the most recently executed source file imported."""


def open_simulator(source: Any, options: Options = NO_OPTIONS) -> Simulator:
    """Return the simulator for `source`.

    `source` is a Gymnasium id, `module:id`, `file.py:name`, a Plant, an environment, or a factory
    that is called with `options.env_arg`. It may also be an FMU or a python-control system, for
    which `options` selects the inputs, the actions, the ranges, the cost and the period.
    """
    horizon = options.horizon
    name, source, factory = open_source(source, options.env_arg, horizon)
    simulator: Simulator
    max_exploration_steps = None
    is_compilable = True
    if _is_control_system(source):
        source, max_exploration_steps, is_compilable = convert_to_plant(
            source, name, options, horizon
        )
    elif not is_fmu(source):
        options.require_kind(ProblemKind.SIMULATOR)
    if options.parameters is not None:
        source = override_parameter_ranges(source, name, options.parameters)
    if is_fmu(source):
        simulator = open_fmu(Path(source), options, horizon)
    elif isinstance(source, Plant):
        simulator = InterpretedPlant(randomize_parameters(source), name, horizon)
    elif isinstance(source, gymnasium.Env):
        simulator = GymnasiumSimulator(source, name, horizon, factory)
    else:
        raise InputError(
            f"{name} resolves to an object of type {type(source).__name__}, which is not "
            f"{_SUPPORTED_SOURCES}."
        )
    if options.advice is not None:
        simulator.advice = AdviceSet(options.advice, simulator.inputs, simulator.outputs)
    if isinstance(simulator, GymnasiumSimulator):
        is_from_id = factory is not None and factory.func is _make_environment
        simulator.apply_wrappers(factory.keywords if is_from_id else None)
    if isinstance(simulator, InterpretedPlant) and is_compilable:
        simulator = compile_plant(simulator)
    simulator.max_exploration_steps = max_exploration_steps
    return simulator


def is_fmu(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".fmu"


def _is_control_system(source: Any) -> bool:
    return "control" in sys.modules and isinstance(
        source, getattr(sys.modules["control"], "InputOutputSystem", ())
    )


def open_source(
    source: Any, arguments: Mapping[str, Any] | None, horizon: int | None
) -> tuple[str, Any, Any]:
    """Return the name of `source`, the object that it resolves to, and that object's factory.

    The factory has `arguments` bound. It is None if `source` refers to an existing object.
    """
    if isinstance(source, os.PathLike):
        source = os.fspath(source)
    name = _get_source_name(source)
    arguments = dict(arguments or {})
    with _convert_user_errors(name), contextlib.ExitStack() as stack:
        if isinstance(source, str) and not is_fmu(source):
            # The directory stays enabled for the factory, which may import an entry point.
            if directory := _get_import_directory(source):
                stack.enter_context(enable_local_imports(directory))
            source = _resolve_reference(source, horizon)
        factory = None
        is_instance = isinstance(source, gymnasium.Env) or _is_control_system(source)
        if callable(source) and not is_instance:
            factory = functools.partial(source, **arguments)
            source = factory()
        elif arguments:
            raise InputError(
                f"{name} is already constructed, so `env_arg` does not apply to it. Pass a "
                "factory function, or omit `env_arg`."
            )
    return name, source, factory


def find_function(option: str, reference: Any) -> Any:
    """Load the object that `reference`, the value of `option`, names as `file.py:name`.

    A `reference` that is neither a string nor a path is returned unchanged.
    """
    if not isinstance(reference, str | os.PathLike):
        return reference
    file_name, _, name = os.fspath(reference).rpartition(":")
    if not file_name.endswith(".py"):
        raise InputError(f'`{option}` must have the form file.py:name, not "{reference}".')
    with _convert_user_errors(file_name), enable_local_imports(_get_file_directory(file_name)):
        return _load_from_file(Path(file_name), name)


@contextlib.contextmanager
def _convert_user_errors(source_name: str) -> Iterator[None]:
    """Convert an exception from the user's code to an InputError that has its location."""
    try:
        yield
    except InputError:
        raise
    except SyntaxError as error:
        raise InputError(f"{error.filename}:{error.lineno}: {error.msg}.") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"{format_user_exception(error, source_name)}.") from error


def _get_source_name(source: Any) -> str:
    if isinstance(source, str):
        return source
    if isinstance(source, gymnasium.Env):
        spec = source.unwrapped.spec
        return spec.id if spec else type(source.unwrapped).__name__
    return str(getattr(source, "__name__", type(source).__name__)).strip("<>")


def _get_import_directory(reference: str) -> ImportDirectory | None:
    """Return a file's directory, the working directory for `module:id`, or None for an id."""
    prefix = reference.rpartition(":")[0]
    for file_name in (reference, prefix):
        if file_name.endswith(".py"):
            return _get_file_directory(file_name)
    return ImportDirectory(str(Path.cwd()), has_priority=False) if prefix else None


def _get_file_directory(file_name: str) -> ImportDirectory:
    return ImportDirectory(str(Path(file_name).resolve().parent), has_priority=True)


def _resolve_reference(reference: str, horizon: int | None) -> Any:
    """Return the object for `file.py` or `file.py:name`, or a factory for `id` or `module:id`."""
    prefix, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        return _load_from_file(Path(reference), None)
    if prefix.endswith(".py"):
        return _load_from_file(Path(prefix), name)
    if prefix:
        _import_module(prefix)
    time_limit = {"max_episode_steps": horizon} if horizon else {}
    return functools.partial(_make_environment, _find_environment_spec(name), **time_limit)


def _make_environment(spec: Any, **arguments: Any) -> Any:
    # The checker's assertions on the first step would preempt our errors, which have a location.
    return gymnasium.make(spec, disable_env_checker=True, **arguments)


def _import_module(module_name: str) -> None:
    try:
        importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name and f"{module_name}.".startswith(f"{error.name}."):
            raise InputError(
                f'No module "{module_name}". Install it, or specify the source as file.py:name.'
            ) from None
        raise


def _find_environment_spec(environment_id: str) -> Any:
    """Return the registered EnvSpec. An `environment_id` without a version selects the latest."""
    registry = gymnasium.registry
    versions = [spec for key, spec in registry.items() if key.rpartition("-v")[0] == environment_id]
    if environment_id in registry or versions:
        return registry.get(environment_id) or max(versions, key=lambda spec: spec.version or 0)
    hint = suggest_names(environment_id, registry) or " Specify a custom simulator as file.py:name."
    raise InputError(f'No Gymnasium environment "{environment_id}".{hint}')


def _load_from_file(path: Path, name: str | None) -> Any:
    """Return the global variable `name` of the file, or its only simulator if `name` is None."""
    if not path.is_file():
        hint = suggest_names(path.name, (sibling.name for sibling in path.parent.glob("*.py")))
        raise InputError(f"{path}: no such file.{hint}")
    namespace = _execute_file(path.resolve())
    simulator_names = [
        key
        for key, value in namespace.items()
        if isinstance(value, Plant | gymnasium.Env) or _is_control_system(value)
    ]
    if name is None and len(simulator_names) == 1:
        name = simulator_names[0]
    if name is None:
        example = simulator_names[0] if simulator_names else "name"
        raise InputError(f"{path}: specify which simulator to use, as in {path}:{example}.")
    if name not in namespace:
        hint = suggest_names(name, namespace) or suggest_names(name, simulator_names, cutoff=0)
        raise InputError(f'{path}: the file does not define "{name}".{hint}')
    return namespace[name]


def _execute_file(path: Path) -> dict[str, Any]:
    """Execute the file at `path` and return its globals.

    The user's modules that the previous source file imported are first removed from `sys.modules`.
    An edited module is thus reloaded, and two source files can have different sibling modules with
    the same name. Installed modules, and modules that the caller imported first, are kept.

    No bytecode is written, since Python does not detect an edit within a second of the last one.
    """
    while _user_module_names:
        sys.modules.pop(_user_module_names.pop(), None)
    importlib.invalidate_caches()
    previous_modules = set(sys.modules)
    previous_bytecode_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            return runpy.run_path(str(path))
    finally:
        sys.dont_write_bytecode = previous_bytecode_setting
        for name in set(sys.modules) - previous_modules:
            file_name = getattr(sys.modules[name], "__file__", None) or ""
            if file_name.endswith(".py") and not is_library(file_name):
                _user_module_names.add(name)
