"""The integer state machine: its data model, file format, passes and reference interpreter."""

from hardwire.machine.base import MISSING
from hardwire.machine.coders import Coder, Cuts, Decoder, Integers, Linear, Scaled, Symbols
from hardwire.machine.model import (
    Adaptive,
    Among,
    Assign,
    Condition,
    Element,
    Guard,
    Input,
    Largest,
    Link,
    Machine,
    Missing,
    Origin,
    Output,
    Signal,
    State,
    Term,
    Value,
)
from hardwire.machine.serialization import load
from hardwire.machine.tariff import Loss, Price, Tariff

__all__ = [
    "MISSING", "Adaptive", "Among", "Assign", "Coder", "Condition", "Cuts", "Decoder", "Element",
    "Guard", "Input", "Integers", "Largest", "Linear", "Link", "Loss", "Machine", "Missing",
    "Origin", "Output", "Price", "Scaled", "Signal", "State", "Symbols", "Tariff", "Term", "Value",
    "load",
]  # fmt: skip
