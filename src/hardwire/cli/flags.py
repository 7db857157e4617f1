"""Typer declarations of the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

MachinePath = Annotated[Path, Argument(help="A machine.json, or the directory that contains it.")]
Sources = Annotated[
    list[str], Argument(help="A Gymnasium id, module:id, file.py:name, .pomdp or .fmu; or tables.")
]

# Output
Out = Annotated[
    Path | None, Option(help="The output directory. By default, a new one under runs/.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
OverwriteFile = Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")]
Name = Annotated[str | None, Option(help="The identifier prefix in C. By default, the source's.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]

# Execution
Seed = Annotated[int, Option(help="The seed of the episodes and of every random decision.")]
Workers = Annotated[int | None, Option(help="The number of cores to use. By default, all.")]
Horizon = Annotated[int | None, Option(help="Truncate each episode after this many steps.")]
EnvArgs = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="An argument of the environment or factory. Repeatable."),
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler that runs the episodes.")
]

# Methods
Method = Annotated[
    str | None,
    Option(
        help="The learner: identification, population, actor-critic, model, planning or sequence; "
        "or, for an adaptive threshold element, example, lyapunov, bootstrap, triplicate or "
        "competition."
    ),
]
Discount = Annotated[
    float | None,
    Option(help="The discount factor of a POMDP, or of --method sequence or actor-critic."),
]
Code = Annotated[
    str | None, Option(help="The input encoding: thermometer, one-hot, binary or gray.")
]
Levels = Annotated[
    list[str] | None, Option(metavar="[NAME=]N", help="The number of levels in --code. Repeatable.")
]
Bound = Annotated[int | None, Option(help="The largest magnitude of an adaptive weight.")]
Probability = Annotated[float | None, Option(help="The update probability of an adaptive weight.")]
Interval = Annotated[int | None, Option(help="The number of steps that are reinforced together.")]
Teacher = Annotated[str | None, Option(help="A controller to imitate: file.py:name, or a machine.")]
Lyapunov = Annotated[str | None, Option(help="file.py:name of a function to decrease.")]
Advice = Annotated[Path | None, Option(help="A file of soft rules and safety constraints.")]

# Online learning on the device
Adaptive = Annotated[bool, Option("--adaptive", help="Include online learning.")]
Triplicate = Annotated[
    bool, Option("--triplicate", help="Include online learning from feedback on many steps.")
]
DeviceSeed = Annotated[int, Option(help="The seed of the shift register for online learning.")]

# Column and variable roles
Actions = Annotated[
    str | None, Option(metavar="COLUMNS", help="The columns that the controller sets.")
]
Given = Annotated[
    str | None, Option(metavar="COLUMNS", help="The exogenous columns, which no action affects.")
]
Inputs = Annotated[
    str | None,
    Option(metavar="COLUMNS", help="The columns that may be read. By default, all the others."),
]
Minimize = Annotated[str | None, Option(metavar="EXPRESSION", help="The cost of a step.")]
Range = Annotated[
    list[str] | None,
    Option(metavar="NAME=LOW:HIGH", help="The range of a model's action, or of a random variable."),
]
ValidRange = Annotated[
    list[str] | None,
    Option(metavar="NAME=LOW:HIGH", help="A reading outside this range is a fault."),
]

# Table dialect and time
Encoding = Annotated[str | None, Option(help="A table's text encoding; UTF-8 by default.")]
Delimiter = Annotated[
    str | None, Option(help="A table's delimiter: a punctuation mark, tab or space.")
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="A table's decimal mark.")]
HeaderRow = Annotated[int | None, Option(help="The line of a table's header, or 0 for none.")]
TimeUnit = Annotated[str | None, Option(help="The time column's unit: s, ms, us, ns, min, h or d.")]
TimeFormat = Annotated[
    str | None, Option(help='The time column\'s format, as in "%d/%m/%Y %H:%M".')
]
TimeColumn = Annotated[str | None, Option(help="The time column, if it is not detected by name.")]
EpisodeColumn = Annotated[str | None, Option(help="The column that changes when a run begins.")]
Period = Annotated[float | None, Option(help="Resample a log to steps of this many seconds.")]

# Disturbances and scoring
Delay = Annotated[
    str | None, Option(metavar="N[:N]", help="The actuation delay, in steps or as in 20ms.")
]
Noise = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]X", help="Measurement noise, in the measurement's unit or as in 2%."),
]
GainSpread = Annotated[
    str | None, Option(metavar="FRACTION", help="The variation of the actuator gain.")
]
Parameters = Annotated[Path | None, Option(help="A plant's parameter ranges, as fit writes them.")]
Risk = Annotated[bool, Option("--risk", help="Score the worst 10% of episodes (CVaR).")]
Baseline = Annotated[
    str | None,
    Option(help="A controller to compare with: pid:KP,KI,KD, file.py:name or a machine."),
]
