"""The symbol table of one C header."""

from collections.abc import Iterable

from hardwire.export import ir
from hardwire.export.formatting import LIST_SEPARATOR
from hardwire.export.identifiers import Namespace
from hardwire.machine import Machine, Symbols
from hardwire.machine.size import has_shared_clips

# The helper functions that generated statements can call, each with the helpers that it calls.
_HELPER_DEPENDENCIES = {
    "clip_low": (),
    "clip_high": (),
    "clip": (),
    "saturate": (),
    "shift": (),
    "check_timeout": (),
    "read": ("check_timeout",),
    "sample": (),
    "is_nan": (),
    "code_linear": ("is_nan", "clip"),
    "code_wide": ("is_nan", "clip"),
    "code_modular": ("is_nan",),
    "code_cuts": ("is_nan",),
    "code_symbol": ("is_nan",),
    "decode": (),
    "member": (),
    "compute_response": (),
}
# The other identifiers that the templates define, without the prefix NAME_.
_RESERVED_SUFFIXES = (
    "t", "sensor_t", "reset", "step", "step_float", "label", "MISSING", "PERIOD", "INPUTS",
    "OUTPUTS", "STATES", "LABELS", "HOLDING", "TIMED_OUT", "FLASH", "READ", "restart", "reward",
    "punish", "update_weights", "compute_sum", "copy", "shadow", "recognize", "save", "restore",
    "check", "SAVED_BYTES", "step_mixed", "SHARED",
)  # fmt: skip


class Identifiers:
    """The C identifiers of `machine`, in a header whose global names start with `prefix`.

    `inputs`, `outputs`, `states` and `labels` map user-defined names to enumerators, and `symbols`
    maps a port name to (symbol, enumerator) pairs. `used_helpers`, `tables` and the lines
    `block_tables` record what the generated statements refer to, so that the header defines
    nothing else. `code_type` is the C type of an input code.
    """

    def __init__(self, machine: Machine, prefix: str) -> None:
        self.prefix = prefix
        self.code_type = "int32_t" if machine.has_wide_inputs else "int16_t"
        self.shares_clips = has_shared_clips(machine)
        self._missing_code = machine.missing_code
        self.block_tables: list[str] = []
        self.used_helpers: set[str] = set()
        self.tables: dict[tuple[str, tuple[str, ...]], str] = {}
        self._namespace = Namespace(
            f"{prefix}_{suffix}" for suffix in (*_RESERVED_SUFFIXES, *_HELPER_DEPENDENCIES)
        )
        allocate_identifiers = self._namespace.allocate_identifiers
        coders = {spec.name: spec.coder for spec in machine.inputs}
        decoders = {spec.name: spec.decoder for spec in machine.outputs}
        state_names = (state.name for state in machine.states)
        self.inputs = allocate_identifiers(f"{prefix}_IN", coders)
        self.outputs = allocate_identifiers(f"{prefix}_OUT", decoders)
        self.states = allocate_identifiers(f"{prefix}_STATE", state_names)
        self.labels = allocate_identifiers(f"{prefix}_LABEL", machine.labels)
        symbol_names = {
            port_name: coder.names
            for port_name, coder in (coders | decoders).items()
            if isinstance(coder, Symbols)
        }
        symbol_prefixes = allocate_identifiers(f"{prefix}_SYM", symbol_names)
        self.symbols = {
            port_name: list(allocate_identifiers(symbol_prefixes[port_name], names).items())
            for port_name, names in symbol_names.items()
        }

    def get_variable_name(self, role: str, name: str | None) -> str:
        return self._namespace.get_variable_name(role, name)

    def get_sensor_name(self, sensor: ir.Sensor) -> str:
        return self.get_variable_name("in", sensor.port.name)

    def call_helper(self, helper: str, *arguments: object) -> str:
        """Return a C call of `helper`, and record that the header must define it."""
        self.used_helpers.update((helper, *_HELPER_DEPENDENCIES[helper]))
        return f"{self.prefix}_{helper}({LIST_SEPARATOR.join(map(str, arguments))})"

    def define_table(self, c_type: str, port_name: str, literals: Iterable[str]) -> str:
        """Return the identifier of a constant array in flash. Identical arrays are shared."""
        key = c_type, tuple(literals)
        if key not in self.tables:
            role = "cuts" if c_type == "float" else "table"
            identifier = self.get_variable_name(f"{self.prefix}_{role}", port_name)
            if identifier in self.tables.values():
                identifier = self._namespace.allocate_identifier(identifier)
            self.tables[key] = identifier
        return self.tables[key]

    def format_code(self, code: int, port_name: str | None) -> str:
        """Return the named constant for `code` of the port `port_name`, or else a literal."""
        if port_name is not None and code == self._missing_code:
            return f"{self.prefix}_MISSING"
        if port_name in self.symbols and code >= 0:
            _, enumerator = self.symbols[port_name][code]
            return enumerator
        return str(code)
