"""The option table, and its agreement with the public functions and the command."""

import dataclasses
import inspect
import re
import typing

import pytest
import typer

import hardwire
from hardwire import InputError
from hardwire.api import adaptation, evaluate, fit, learn, surrogate
from hardwire.cli import app
from hardwire.config.options import OPTION_SPECS, Method, Options, ProblemKind, parse_options
from hardwire.learners.registry import LEARNERS
from hardwire.training.config import TrainingConfig

OUTPUT_KEYWORDS = {"out", "name", "overwrite"}
PYTHON_ONLY_KEYWORDS = {"executor", "callback", "watch"}


def list_keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def list_flags(command_name):
    """Return the flags of a command as Python keywords, apart from --json."""
    command = typer.main.get_command(app).commands[command_name]
    flags = [flag for parameter in command.params for flag in parameter.opts if flag[:2] == "--"]
    return {flag[2:].replace("-", "_") for flag in flags} - {"json"}


@pytest.mark.parametrize(
    ("command_name", "function", "command_only_flags"),
    [
        ("learn", hardwire.learn, set()),
        ("eval", hardwire.evaluate, set()),
        ("adaption", hardwire.adaption, set()),
        ("fit", hardwire.fit, {"out", "overwrite"}),
        ("whatif", hardwire.fast_model, {"at", "ahead"}),
        ("check", hardwire.verify, {"never"}),
    ],
)
def test_command_and_function_have_the_same_options(command_name, function, command_only_flags):
    expected_flags = list_keywords(function) - PYTHON_ONLY_KEYWORDS | command_only_flags
    assert list_flags(command_name) == expected_flags


def test_option_table_has_exactly_the_keywords_of_learn_and_evaluate():
    keywords = list_keywords(hardwire.learn) | list_keywords(hardwire.evaluate)
    assert keywords - OUTPUT_KEYWORDS - {"callback", "watch"} == OPTION_SPECS.keys()


@pytest.mark.parametrize(
    ("module", "function", "source_count", "own_keywords"),
    [
        (learn, learn.learn, 1, OUTPUT_KEYWORDS | {"callback", "watch"}),
        (evaluate, evaluate.evaluate, 2, set()),
        (surrogate, surrogate.fast_model, 1, set()),
        (fit, fit.fit, 2, set()),
        (
            adaptation,
            adaptation.adaption,
            1,
            {"target", "difficulty", "starts", "repeats", "episodes"},
        ),
    ],
)
def test_function_forwards_each_keyword_to_the_option_of_the_same_name(
    module, function, source_count, own_keywords, monkeypatch
):
    class Forwarded(Exception):
        pass

    def capture_options(**options):
        raise Forwarded(options)

    monkeypatch.setattr(module, "parse_options", capture_options)
    arguments = {name: f"value of {name}" for name in list_keywords(function)}
    with pytest.raises(Forwarded) as raised:
        function(*["source"] * source_count, **arguments)
    expected = {name: value for name, value in arguments.items() if name not in own_keywords}
    assert expected.items() <= raised.value.args[0].items()


def test_each_keyword_of_learn_has_a_type_and_a_docstring_line():
    type_hints = typing.get_type_hints(hardwire.learn)
    documented = set(re.findall(r"^    (\w+): \S", inspect.getdoc(hardwire.learn), re.MULTILINE))
    assert documented - {"InputError"} == inspect.signature(hardwire.learn).parameters.keys()
    assert typing.Any not in type_hints.values()
    assert type_hints["method"] == Method | None


def test_each_method_has_a_learner():
    assert tuple(LEARNERS) == typing.get_args(Method)
    for spec in OPTION_SPECS.values():
        assert set(spec.methods) <= LEARNERS.keys()


def test_training_config_copies_each_option_of_the_same_name():
    options = Options(**{name: f"value of {name}" for name in OPTION_SPECS})
    config = TrainingConfig.from_options(options)
    resolved_by_registry = {"method", "is_staged", "start", "error", "lyapunov"}
    for field in dataclasses.fields(config):
        if field.name not in (*resolved_by_registry, "has_budget", "has_weight_limit"):
            assert getattr(config, field.name) == f"value of {field.name}"


def test_values_are_converted_to_normal_form():
    options = parse_options(method="Model", gain_spread="20%", inputs="a, b", steps=1e3, env_arg={})
    assert dict(options.iterate_set_options()) == {
        "steps": 1000,
        "method": "model",
        "gain_spread": 0.2,
        "inputs": ["a", "b"],
    }


def test_zero_counts_as_a_set_option():
    with pytest.raises(InputError, match=r"^`caution` does not apply to a log with `imitate`"):
        parse_options(caution=0).require_kind(ProblemKind.IMITATION)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("CartPole-v1", {"costs": "c.csv"}, "`costs` does not apply to a simulator"),
        ("CartPole-v1", {"period": 1}, "`period` does not apply to a Plant or a Gymnasium"),
        ("CartPole-v1", {"voters": 3}, "`voters` is for `method` sequence, not population"),
        ("CartPole-v1", {"method": "modle"}, 'must be one of population, .* mean "model"'),
        ("CartPole-v1", {"levels": 4}, "`levels` needs `code="),
        ("CartPole-v1", {"shape": "pid", "code": "thermometer"}, "`code` has no effect with"),
        ("CartPole-v1", {"name": "pole"}, "`name` needs `out`"),
        ("FrozenLake-v1", {"method": "planning", "weight_bits": 4}, "`weight_bits` is for"),
        ("examples/boards.csv", {"label": "class", "accuracy": 0.5, "target": 2}, "not both"),
        ("examples/pump.pomdp", {"weight_bits": 4}, "`weight_bits` does not apply to a POMDP"),
        ("examples/heater.csv", {"imitate": "heater", "risk": True}, "`risk` does not apply"),
        ("examples/boards.csv", {"label": "class", "time_unit": "s"}, "`time_unit` does not apply"),
    ],
)
def test_unconsumed_option_raises_an_error_that_names_its_keyword(source, options, message):
    with pytest.raises(InputError, match=message) as raised:
        hardwire.learn(source, **options)
    assert "--" not in str(raised.value)
