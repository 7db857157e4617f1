"""Every import path, parameter, member, option and JSON field that the documentation shows works.

The tables are transcribed from README.md and docs/, not derived from the code. Users depend on
each entry, so an entry may be added, but not renamed or removed.
"""

import importlib.metadata
import inspect
import json
import pkgutil
from pathlib import Path

import gymnasium as gym
import jsonschema
import polars as pl
import pytest
import typer

import hardwire
from hardwire.cli import app
from hardwire.config.options import OPTION_SPECS, ProblemKind, parse_options
from hardwire.learners.registry import LEARNERS
from hardwire.verification.conformance import TARGETS
from tests.support.cli import run_command
from tests.support.worlds import ScriptedEnv

OVEN = "examples/oven.py:oven"
THERMOSTAT = "examples/oven.py:thermostat"
PUMP = "examples/pump.pomdp"
GESTURE = "hardwire/Gesture-v0"
OVEN_MACHINE = "tests/formats/1-loop.json"
GESTURE_MACHINE = "tests/formats/1-gesture.json"
ADAPTIVE_MACHINE = "tests/formats/1-adaptive.json"
RECOGNIZER_MACHINE = "tests/formats/1-recognizer.json"
PUMP_MACHINE = "tests/formats/1-graph.json"


def find_missing(expected_names, actual_names):
    """Return the words of the string `expected_names` that are not in `actual_names`."""
    return [name for name in expected_names.split() if name not in actual_names]


def find_missing_attributes(expected_names, instance):
    return [name for name in expected_names.split() if not hasattr(instance, name)]


# Import paths and signatures

MODULE_NAMES = {
    "hardwire": """learn evaluate fit fast_model merge adaption verify prove write_report load Plant
        Pomdp PID Classifier AdaptiveElement Machine Result InputError __version__""",
    "hardwire.machine": """Machine Element Adaptive Term Input Output Signal State Link Among
        Missing Assign Largest Guard Linear Cuts Symbols Integers Scaled Tariff MISSING Coder
        Condition Decoder Origin Value load""",
    "hardwire.machine.size": "code_bytes",
    "hardwire.export": "export",
    "hardwire.report.text": "describe",
    "hardwire.learners.sequence": "study",
    "hardwire.learners.sequence.extraction": """extract freeze zero_negative drop_unused run_on
        merge_equal recognition_states recognizer""",
    "hardwire.tasks.table": "read_table Table",
    "hardwire.tasks.logs.reading": "open_log Log",
    "hardwire.tasks.cases.reading": "open_cases Cases",
}

POSITIONAL_PARAMETERS = {
    "hardwire:learn": "source",
    "hardwire:evaluate": "machine source",
    "hardwire:fit": "plant logs",
    "hardwire:fast_model": "sources",
    "hardwire:merge": "machines",
    "hardwire:adaption": "sources",
    "hardwire:verify": "machine",
    "hardwire:prove": "machine never",
    "hardwire:write_report": "machine source",
    "hardwire:load": "path",
    "hardwire:Plant": "reset observe step",
    "hardwire:Pomdp": "transitions emissions rewards discount start",
    "hardwire:PID": "kp ki kd filter",
    "hardwire:Classifier": "costs error_cost max_cost accuracy caution",
    "hardwire:Classifier.cost": "self X",
    "hardwire:AdaptiveElement": "size bound probability seed",
    "hardwire:AdaptiveElement.fit": "self patterns wanted",
    "hardwire:AdaptiveElement.teach": "self wanted",
    "hardwire:Machine.start": "self saved",
    "hardwire:Machine.save": "self path",
    "hardwire:Machine.adapt": "self seed triplicate",
    "hardwire:Machine.recognize": "self measure",
    "hardwire:Machine.predict": "self obs state episode_start deterministic",
    "hardwire.machine.size:code_bytes": "machine",
    "hardwire.export:export": "machine to",
    "hardwire.report.text:describe": "machine",
    "hardwire.learners.sequence:study": "source steps",
    "hardwire.tasks.table:read_table": "source names",
    "hardwire.tasks.table:Table.numbers": "self name",
    "hardwire.tasks.table:Table.symbols": "self name known",
    "hardwire.tasks.logs.reading:open_log": "sources needed options",
    "hardwire.tasks.cases.reading:open_cases": "source options",
}
"""The leading parameters of each callable, in order."""

KEYWORD_PARAMETERS = {
    "hardwire:learn": "executor callback",
    "hardwire:evaluate": "executor",
    "hardwire:Plant": "inputs outputs horizon period parameters safe",
    "hardwire:Pomdp": "actions observations costs",
    "hardwire.machine:Term": "last among",
    "hardwire.machine:Input": "on_fault stuck_after",
    "hardwire.machine:Signal": "reset carry",
    "hardwire.machine:Link": "when do to",
    "hardwire.machine:Output": "safe rate dwell unless",
    "hardwire.machine:Element": "bias shift low high",
    "hardwire.machine:Linear": "zero low high",
    "hardwire.machine:Cuts": "valid_range",
    "hardwire.machine:Integers": "count start",
    "hardwire.machine:Scaled": "scale zero low high",
    "hardwire.machine:Machine": "period tariff origin",
}
"""The keywords that are not also options of a command."""


def get_parameter_names(qualified_name):
    return list(inspect.signature(pkgutil.resolve_name(qualified_name)).parameters)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_module_has_documented_names(module_name):
    module = importlib.import_module(module_name)
    assert find_missing_attributes(MODULE_NAMES[module_name], module) == []


@pytest.mark.parametrize("qualified_name", POSITIONAL_PARAMETERS)
def test_positional_parameters_have_documented_names_and_order(qualified_name):
    expected = POSITIONAL_PARAMETERS[qualified_name].split()
    assert get_parameter_names(qualified_name)[: len(expected)] == expected


@pytest.mark.parametrize("qualified_name", KEYWORD_PARAMETERS)
def test_callable_has_documented_keywords(qualified_name):
    expected = KEYWORD_PARAMETERS[qualified_name]
    assert find_missing(expected, get_parameter_names(qualified_name)) == []


def test_package_declares_documented_extras():
    extras = importlib.metadata.metadata("hardwire").get_all("Provides-Extra")
    assert find_missing("prove sklearn cluster control fmu dev bench", extras) == []


# Commands and options

DIALECT_OPTIONS = "encoding delimiter decimal header-row time-unit time-format"
LOG_OPTIONS = f"time-column episode-column period {DIALECT_OPTIONS}"
FAULT_OPTIONS = "safe valid-range on-fault stuck-after"

COMMAND_OPTIONS = {
    "learn": f"""target seconds steps seed workers out name overwrite resume cluster json
        method states weight-bits max-bytes shape start teacher advice
        discount voters code levels bound probability interval lyapunov tolerance error
        horizon env-arg parameters range delay noise gain-spread smooth dwell risk baseline
        imitate actions minimize given inputs {LOG_OPTIONS} {FAULT_OPTIONS}
        label costs error-cost refer max-cost accuracy caution""",
    "eval": f"""episodes seed workers horizon discount delay noise gain-spread risk baseline margins
        parameters minimize range cluster env-arg {LOG_OPTIONS} json""",
    "report": f"""out overwrite seed horizon delay noise gain-spread baseline parameters env-arg
        {DIALECT_OPTIONS}""",
    "export": "to name out overwrite adaptive triplicate seed handover",
    "check": "never on exports name adaptive triplicate seed seconds json",
    "fit": f"""out seed time-column episode-column {DIALECT_OPTIONS} valid-range env-arg overwrite
        json""",
    "whatif": f"""at ahead actions given inputs {LOG_OPTIONS} valid-range steps seed horizon env-arg
        json""",
    "adaption": """target difficulty starts repeats episodes method code levels bound probability
        interval teacher lyapunov advice seed horizon env-arg json""",
    "merge": "out on env-arg overwrite",
    "run": f"out overwrite {LOG_OPTIONS}",
    "show": "",
    "ask": "",
}

COMMAND_FUNCTIONS = {
    "learn": ("hardwire:learn", "json"),
    "eval": ("hardwire:evaluate", "json"),
    "export": ("hardwire.export:export", ""),
    "check": ("hardwire:verify", "never json"),
    "fit": ("hardwire:fit", "out overwrite json"),
    "whatif": ("hardwire:fast_model", "at ahead json"),
    "adaption": ("hardwire:adaption", "json"),
    "merge": ("hardwire:merge", "out overwrite"),
}
"""The Python function of each command, and the options that are not keywords of that function."""

PROBLEM_OPTIONS = {
    ProblemKind.SIMULATOR: f"""target seconds steps seed workers method states weight-bits max-bytes
        shape start teacher advice discount voters code levels bound probability interval lyapunov
        tolerance error horizon env-arg parameters delay noise gain-spread smooth dwell risk
        baseline margins episodes resume cluster executor {FAULT_OPTIONS}""",
    ProblemKind.SYSTEM_MODEL: "minimize actions inputs range period horizon steps cluster",
    ProblemKind.LOG_CONTROL: f"""actions minimize given inputs horizon target seconds steps seed
        workers method states weight-bits max-bytes shape start advice code levels smooth dwell risk
        {LOG_OPTIONS} {FAULT_OPTIONS}""",
    ProblemKind.IMITATION: f"""imitate inputs target seconds steps states weight-bits max-bytes
        advice seed workers {LOG_OPTIONS} {FAULT_OPTIONS}""",
    ProblemKind.CLASSIFICATION: """label costs error-cost refer max-cost accuracy inputs caution
        states max-bytes steps seconds valid-range encoding delimiter decimal header-row""",
    ProblemKind.POMDP: "states target seconds discount horizon episodes",
    ProblemKind.SIMULATED_POMDP: "method states target seconds steps discount horizon voters",
}

METHODS = "population model planning sequence example lyapunov bootstrap triplicate competition"
OPTION_VALUES = {
    "method": METHODS,
    "code": "thermometer one-hot binary gray",
    "shape": "pid",
    "encoding": "cp1252 utf-16",
    "delimiter": "tab space ; |",
    "decimal": ". ,",
    "time_unit": "s ms us ns min h d 10ms",
    "time_format": "%m/%d/%Y %M:%S",
}

EXPORT_FILES = {
    "c": "oven.h",
    "arduino": "oven/examples/Control/Control.ino oven/examples/Record/Record.ino",
    "verilog": "oven.v oven_tb.v",
    "python": "oven.py",
    "dot": "oven.dot",
    "mermaid": "oven.mmd",
}


@pytest.fixture(scope="module")
def commands():
    return typer.main.get_command(app).commands


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_has_documented_options(commands, command):
    flags = [flag for parameter in commands[command].params for flag in parameter.opts]
    options = [flag.removeprefix("--") for flag in flags if flag.startswith("--")]
    assert find_missing(COMMAND_OPTIONS[command], options) == []


@pytest.mark.parametrize("command", COMMAND_FUNCTIONS)
def test_option_is_also_a_python_keyword(command):
    function_name, command_only_options = COMMAND_FUNCTIONS[command]
    keywords = COMMAND_OPTIONS[command].replace("-", "_")
    missing = find_missing(keywords, get_parameter_names(function_name))
    assert missing == command_only_options.split()


def test_write_report_accepts_each_option_as_a_keyword(tmp_path):
    keywords = dict.fromkeys(COMMAND_OPTIONS["report"].replace("-", "_").split())
    path = hardwire.write_report(OVEN_MACHINE, **keywords | {"out": tmp_path})
    assert path == tmp_path / "report.html"


@pytest.mark.parametrize("kind", PROBLEM_OPTIONS, ids=lambda kind: kind.name.lower())
def test_option_applies_to_its_documented_source(kind):
    applicable = [name for name, spec in OPTION_SPECS.items() if kind in spec.kinds]
    assert find_missing(PROBLEM_OPTIONS[kind].replace("-", "_"), applicable) == []


@pytest.mark.parametrize("option", OPTION_VALUES)
def test_option_accepts_documented_values(option):
    for value in OPTION_VALUES[option].split():
        assert getattr(parse_options(**{option: value}), option), value


def test_documented_methods_and_check_targets_are_registered():
    targets = "host avr cortex-m0 arduino icarus verilator ice40 cpython micropython"
    assert find_missing(METHODS, LEARNERS) == []
    assert find_missing(targets, TARGETS) == []


@pytest.mark.parametrize("language", EXPORT_FILES)
def test_export_writes_documented_files(language, tmp_path):
    run_command("export", OVEN_MACHINE, "--to", language, "--name", "oven", "--out", tmp_path)
    files = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")]
    assert find_missing(EXPORT_FILES[language], files) == []


# JSON fields and files

SCORE_FIELDS = "score low high episodes"
LEARN_FIELDS = f"{SCORE_FIELDS} steps seconds states bytes target reached interrupted files"
EVAL_FIELDS = f"{SCORE_FIELDS} steps"
COMPARISON_FIELDS = f"{SCORE_FIELDS} lead lead_low lead_high verdict conduct"
CASE_FIELDS = "cost accuracy total confusions misses"

STATEFUL_ENV_SOURCE = """
import itertools, gymnasium
step_indices = itertools.count()  # Not reset, so a seed does not repeat an episode.
env = gymnasium.wrappers.TransformReward(
    gymnasium.make("Pendulum-v1", max_episode_steps=3), lambda _: next(step_indices)
)
"""

GAIN_PLANT_SOURCE = """
import hardwire
plant = hardwire.Plant(
    lambda p: (0.0,),
    lambda state, p: state,
    lambda state, action, p: ((p.gain * action[0],), 0.0, False),
    inputs=["y"], outputs={"u": (0, 2)}, horizon=10, parameters={"gain": (1, 3)},
)
"""

JSON_FIELDS = {
    f"learn {OVEN} --steps 5000 --horizon 50 --shape pid --baseline pid:0.2,0.01,0.5,1": {
        "": LEARN_FIELDS,
        "pid": "kp ki kd filter",
        "baseline": COMPARISON_FIELDS,
        "baseline.conduct.machine": "switches overshoot settling",
        "baseline.conduct.baseline": "switches overshoot settling",
    },
    f"learn {OVEN} --steps 500 --horizon 20 --teacher {THERMOSTAT} --valid-range air=0:21": {
        "": f"{LEARN_FIELDS} faulty_episodes",
        "teacher": COMPARISON_FIELDS,
        "teacher.conduct": "machine teacher",
    },
    "learn {inputs}/stateful.py:env --steps 100": {"source": "reproducible difference"},
    "learn examples/greenhouse-monday.csv --imitate heater": {
        "": f"{LEARN_FIELDS} gaps",
        "outputs.heater": "accuracy constant_accuracy rows",
    },
    "learn {inputs}/heater.csv --actions heater --minimize abs(temperature-50) --steps 500": {
        "": f"{LEARN_FIELDS} estimate logged model_error",
    },
    "learn {inputs}/truth_table.csv --label parity --costs {inputs}/costs.csv": {
        "": f"{LEARN_FIELDS} {CASE_FIELDS} curve set_aside every_test listed_right",
        "every_test": "cost accuracy",
        "misses.0": "truth answer count of at_most",
    },
    f"learn {PUMP} --states 1 --horizon 3": {"": f"{LEARN_FIELDS} bound sizes exact costs"},
    f"eval {OVEN_MACHINE} {OVEN} --episodes 2 --horizon 20 --margins --baseline pid:0.2": {
        "": EVAL_FIELDS,
        "margins": "floor delay noise gain",
        "baseline": COMPARISON_FIELDS,
    },
    f"eval {OVEN_MACHINE} {{inputs}}/oven.csv": {
        "": f"{EVAL_FIELDS} gaps",
        "outputs.heater": "rms constant_rms rows",
    },
    f"eval {RECOGNIZER_MACHINE} examples/boards-later.csv": {"": f"{EVAL_FIELDS} {CASE_FIELDS}"},
    f"eval {PUMP_MACHINE} {PUMP} --episodes 2 --horizon 3": {
        "": f"{EVAL_FIELDS} exact costs",
        "simulated": "score low high",
    },
    f"check {RECOGNIZER_MACHINE} --on cpython": {
        "": "passed",
        "outcomes.0": "target status figures note",
        "coverage": "links unreachable dead undecided",
        "fail_safety": "inputs exceptions note status",
    },
    f"check {RECOGNIZER_MACHINE} --never missing(current)": {"": "claim holds steps inputs"},
    "fit {inputs}/gain.py {inputs}/gain.csv": {
        "": "errors files",
        "parameters.gain": "value low high doubt",
    },
    "whatif {inputs}/heater.csv --actions heater --at temperature=25 --at heater=27": {
        "temperature": "kind value low high",
    },
    "adaption CartPole-v1 --method competition --target 5 --starts 1 --repeats 1 --episodes 2 "
    "--horizon 5": {
        "findings.0": "task start satisfactory adapted training potentially_adaptive",
    },
}
"""For each command line, the fields of the object at each dotted path in its `--json` output."""


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Return the directory that `{inputs}` stands for in JSON_FIELDS."""
    directory = tmp_path_factory.mktemp("inputs")
    pl.read_csv("examples/heater.csv").gather_every(12).write_csv(directory / "heater.csv")
    oven_rows = "".join(f"{50 + i},60,{1 - i / 20}\n" for i in range(20))
    truth_rows = "0,0,even\n0,1,odd\n1,0,odd\n1,1,even\n"
    files = {
        "oven.csv": f"air,setpoint,heater\n{oven_rows}",
        "truth_table.csv": f"a,b,parity\n{truth_rows}",
        "costs.csv": "test,cost,group,cost_in_group,mandatory,requires\na,2,g,1,yes,\nb,2,g,1,,a\n",
        "gain.csv": "y,u\n" + "0,1\n2,2\n4,0\n" * 10,
        "gain.py": GAIN_PLANT_SOURCE,
        "stateful.py": STATEFUL_ENV_SOURCE,
    }
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def get_nested_value(document, dotted_path):
    for key in filter(None, dotted_path.split(".")):
        document = document[int(key) if key.isdecimal() else key]
    return document


@pytest.mark.parametrize("command_line", JSON_FIELDS)
def test_json_output_has_documented_fields(command_line, input_directory, tmp_path):
    arguments = [word.format(inputs=input_directory) for word in command_line.split()]
    if arguments[0] in ("learn", "fit"):
        arguments += ["--out", tmp_path]
    result = run_command(*arguments, "--json")
    assert result.status in (0, 1), result.err
    document = json.loads(result.out)
    for path, fields in JSON_FIELDS[command_line].items():
        assert find_missing(fields, get_nested_value(document, path)) == [], path


OVEN_RUN_OPTIONS = {"steps": 5000, "horizon": 50, "shape": "pid"}
"""`shape` adds a metric. Without one, findings.json omits the empty "figures"."""


@pytest.fixture(scope="module")
def oven_run(tmp_path_factory):
    """Return a Result, its output directory, and each callback argument."""
    directory = tmp_path_factory.mktemp("oven")
    progress_reports = []
    result = hardwire.learn(
        OVEN, **OVEN_RUN_OPTIONS, name="oven", out=directory, callback=progress_reports.append
    )
    return result, directory, progress_reports


def test_learn_writes_documented_files_and_fields(oven_run):
    _, directory, _ = oven_run
    files = [path.name for path in directory.iterdir()]
    assert find_missing("machine.json oven.h findings.json report.html", files) == []

    findings = json.loads((directory / "findings.json").read_text("utf-8"))
    assert find_missing("remarks figures curve sizes episodes machine", findings) == []

    machine = json.loads((directory / "machine.json").read_text("utf-8"))
    jsonschema.validate(machine, json.loads(Path("docs/machine.schema.json").read_text("utf-8")))
    assert machine["format"] == 2
    assert find_missing("source options seed steps versions", machine["origin"]) == []
    assert machine["origin"]["options"] == OVEN_RUN_OPTIONS


def test_machine_schema_has_documented_fields():
    definitions = json.loads(Path("docs/machine.schema.json").read_text("utf-8"))["$defs"]
    fields = {field for node in definitions.values() for field in node.get("properties", ())}
    expected = "tariff origin links when do to of among on_fault stuck_after valid_range"
    assert find_missing(expected, fields) == []


def test_fit_result_has_ranges_and_writes_documented_files(input_directory, tmp_path):
    result = hardwire.fit(f"{input_directory}/gain.py", input_directory / "gain.csv")
    low, high = result.ranges["gain"]
    assert low < 2 < high
    assert [path.name for path in result.save(tmp_path)] == ["parameters.json", "fit.svg"]


# Members of objects


def test_result_and_callback_argument_have_documented_members(oven_run):
    result, _, progress_reports = oven_run
    assert isinstance(result, hardwire.Result)
    assert find_missing_attributes("machine score detail steps reached figures", result) == []
    assert result.detail.low <= result.score <= result.detail.high
    assert find_missing_attributes("machine steps seconds score", progress_reports[0]) == []


def test_evaluate_returns_a_printable_interval():
    score = hardwire.evaluate(
        OVEN_MACHINE, OVEN, episodes=2, horizon=20, baseline=hardwire.PID(0.2, 0.01, 0.5, 1)
    )
    assert score.low <= score.mean <= score.high
    assert "95%" in str(score)


def test_machine_and_runs_have_documented_members():
    machine = hardwire.load(ADAPTIVE_MACHINE)
    machine_members = "start predict save adapt recognize with_handover ranges period _repr_html_"
    run_members = "step state label missing faults save"
    adaptive_members = f"{run_members} reward punish teach restart machine freeze"
    assert find_missing_attributes(machine_members, machine) == []
    assert find_missing_attributes(run_members, machine.start()) == []
    assert find_missing_attributes(adaptive_members, machine.adapt(1)) == []
    assert find_missing_attributes(adaptive_members, machine.adapt(1, triplicate=True)) == []
    assert find_missing_attributes(f"{adaptive_members} fit", hardwire.AdaptiveElement(3)) == []


def test_classifier_has_documented_members():
    classifier = hardwire.Classifier(error_cost=9).fit([[0.0], [1.0]] * 20, [0, 1] * 20)
    assert classifier.predict([[1.0]]).tolist() == [1]
    assert classifier.cost([[1.0]]).tolist() == [1]
    assert isinstance(classifier.machine_, hardwire.Machine)


def test_fast_model_answers_have_documented_members(input_directory):
    model = hardwire.fast_model(input_directory / "heater.csv", actions="heater")
    row = {"temperature": 25, "heater": 27}
    answer = model.ask(now=row, ahead=2, past=[row])["temperature"]
    assert find_missing_attributes("kind value low high", answer) == []


def test_proof_has_documented_members():
    proof = hardwire.prove(hardwire.load(RECOGNIZER_MACHINE), "missing(current)")
    assert proof.holds is False
    assert len(proof.inputs) == 1


def test_study_returns_each_extraction_stage():
    _, stages = hardwire.learners.sequence.study(GESTURE, steps=2000)
    stage_names = "frozen zeroed pruned rewarded merged states machine"
    assert find_missing_attributes(stage_names, stages) == []


def test_table_readers_return_documented_types(caplog):
    tasks = hardwire.tasks
    table = tasks.table.read_table("examples/boards.csv", ["current", "line"])
    assert table.numbers("current")[:2].tolist() == [51.7, 49.1]
    assert table.symbols("line", ["north", "south"])[:2].tolist() == [1, 0]

    cases, notes = tasks.cases.reading.open_cases("examples/boards.csv", {"label": "class"})
    assert isinstance(cases, tasks.cases.reading.Cases)
    assert notes == []

    with caplog.at_level("INFO", logger="hardwire"):
        log = tasks.logs.reading.open_log(["examples/heater.csv"], ["heater"], {})
    assert isinstance(log, tasks.logs.reading.Log)
    assert 'heater.csv: read with delimiter ","' in caplog.text


# Names that hardwire reads from user objects


class RecordingEnv(ScriptedEnv):
    """Declares symbols and a period, and records the `options` of each reset."""

    dt = 0.5

    def __init__(self):
        super().__init__(gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2))
        self.metadata = {"symbols": {"action": ["off", "on"]}}
        self.reset_options = []

    def reset(self, *, seed=None, options=None):
        self.reset_options.append(options)
        return super().reset(seed=seed)


class RecordingTeacher:
    def __init__(self):
        self.called_methods = set()

    def reset(self):
        self.called_methods.add("reset")

    def predict(self, observation):
        self.called_methods.add("predict")
        return int(observation[0] > 0)


def test_learn_uses_documented_members_of_environment_and_teacher():
    env = RecordingEnv()
    teacher = RecordingTeacher()
    result = hardwire.learn(env, method="example", teacher=teacher, tolerance=1, steps=300)
    assert result.machine.outputs[0].decoder.names == ("off", "on")
    assert result.machine.period == 0.5
    assert {"difficulty": 0} in env.reset_options
    assert teacher.called_methods == {"reset", "predict"}


def test_gesture_world_provides_the_label_and_cases_that_merge_reads():
    env = gym.make(f"hardwire.worlds:{GESTURE}", target="smile-open-point", share=0.5, noise=0)
    assert env.unwrapped.label == "smile-open-point"
    assert len(env.unwrapped.cases) == 49
    machines = [GESTURE_MACHINE, hardwire.learn(env).machine]
    assert set(hardwire.merge(machines, on=env).labels) == {"smile-down-point", "smile-open-point"}
