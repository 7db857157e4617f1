"""A Numba compiler whose code raises an exception where scalar arithmetic differs from Python's.

Numba wraps integers at 64 bits, truncates `2**-4` to 0, and returns NaN or infinity where `math`
raises. The checks here change no result: they raise `ArithmeticMismatch` in those cases, however
rare, so that the caller can run the episode in Python.

The compiler also accepts `float(a > b)`, which Numba rejects and reward functions often use.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, ir_utils, lowering, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.compiler_machinery import FunctionPass, register_pass

from hardwire.sources.plant.locations import format_location

_OVERFLOW_INSTRUCTIONS = {
    operator.add: "sadd_with_overflow",
    operator.sub: "ssub_with_overflow",
    operator.mul: "smul_with_overflow",
}
_INTEGER_CONVERSIONS = (int, round, math.floor, math.ceil, math.trunc)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_UNCHECKED_FUNCTIONS = (math.sin, math.cos)
"""These fail only at infinity, and a branch between them would prevent LLVM's sincos fusion."""
_SCALAR_TYPES = types.Integer | types.Float | types.Boolean
_INT64_LIMIT = 2.0**63
_OVERFLOW_MESSAGE = "an integer exceeds 64 bits, where Numba wraps it; use a float"
_NEGATIVE_POWER_MESSAGE = (
    "Numba gives 0 for a negative power of an integer; use a float as the base"
)


class ArithmeticMismatch(ArithmeticError):
    """Compiled code would compute a different value from Python. The message has the location."""


class CheckedLower(lowering.Lower):  # type: ignore[misc]
    """A lowering that checks each operator and call whose semantics differ from Python's."""

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        if function in _DIVISIONS:
            self._check_divisor(expression.lhs, expression.rhs)
        result = super().lower_binop(result_type, expression, function)
        self._check_operation(function, [expression.lhs, expression.rhs], result, result_type)
        return result

    def lower_call(self, result_type: Any, expression: Any) -> Any:
        result = super().lower_call(result_type, expression)
        callee = self.typeof(expression.func.name)
        if isinstance(callee, types.Function):
            function = operator.pow if callee.typing_key is pow else callee.typing_key
            self._check_operation(function, expression.args, result, result_type)
        return result

    def _check_operation(self, function: Any, operands: Any, result: Any, result_type: Any) -> None:
        if function in _UNCHECKED_FUNCTIONS or not (operands and self._has_scalar_types(operands)):
            return
        if isinstance(result_type, types.Float):
            if function is operator.pow or getattr(function, "__module__", None) == "math":
                self._check_domain(operands, result, result_type)
        elif result_type != types.int64:
            return
        elif function in _OVERFLOW_INSTRUCTIONS:
            emit_instruction = getattr(self.builder, _OVERFLOW_INSTRUCTIONS[function])
            result_and_overflow = emit_instruction(*self.load_variables(operands, types.int64))
            self._raise_if(self.builder.extract_value(result_and_overflow, 1), _OVERFLOW_MESSAGE)
        elif function is operator.pow:
            base, exponent = self.load_variables(operands, types.float64)
            self._check_power(base, exponent)
        elif function is operator.lshift:
            value, bit_count = self.load_variables(operands, types.float64)
            power = self._call_intrinsic("llvm.exp2", bit_count)
            self._check_int64(self.builder.fmul(value, power), _OVERFLOW_MESSAGE)
        elif (
            function in _INTEGER_CONVERSIONS and self.typeof(operands[0].name) in types.real_domain
        ):
            value, *_ = self.load_variables(operands, types.float64)
            self._check_int64(value, "a float that is NaN or exceeds 64 bits becomes an integer")

    def _check_divisor(self, *operands: Any) -> None:
        """Emit a check for division by zero. Numba's own check does not report the location."""
        if self._has_scalar_types(operands):
            _, divisor = self.load_variables(operands, types.float64)
            is_zero = self.builder.fcmp_ordered("==", divisor, divisor.type(0))
            self._raise_if(is_zero, "a division by zero raises in Numba, but not in NumPy")

    def _check_power(self, base: Any, exponent: Any) -> None:
        builder = self.builder
        is_negative = builder.fcmp_ordered("<", exponent, exponent.type(0))
        is_unit = builder.fcmp_ordered("==", self._call_intrinsic("llvm.fabs", base), base.type(1))
        self._raise_if(builder.and_(is_negative, builder.not_(is_unit)), _NEGATIVE_POWER_MESSAGE)
        self._check_int64(self._call_intrinsic("llvm.pow", base, exponent), _OVERFLOW_MESSAGE)

    def _check_int64(self, value: Any, cause: str) -> None:
        self._raise_if(self.builder.not_(self._is_below(value, _INT64_LIMIT)), cause)

    def _check_domain(self, operands: Any, result: Any, result_type: Any) -> None:
        """Emit the check of CPython's mathmodule.c for domain and range errors.

        It fails for a NaN result from operands that are not NaN, or an infinite result from finite
        operands.
        """
        builder = self.builder
        value = self.context.cast(builder, result, result_type, types.float64)
        with cgutils.if_unlikely(builder, builder.not_(self._is_below(value, math.inf))):
            is_nan = builder.fcmp_unordered("uno", value, value)
            is_error = cgutils.true_bit
            for operand in self.load_variables(operands, types.float64):
                is_number = builder.fcmp_ordered("ord", operand, operand)
                is_valid = builder.select(is_nan, is_number, self._is_below(operand, math.inf))
                is_error = builder.and_(is_error, is_valid)
            self._raise_if(is_error, "a math function or a power has no finite real result")

    def _has_scalar_types(self, variables: Any) -> bool:
        return all(isinstance(self.typeof(variable.name), _SCALAR_TYPES) for variable in variables)

    def _is_below(self, value: Any, limit: float) -> Any:
        """Emit the comparison `abs(value) < limit`, which is false for NaN."""
        magnitude = self._call_intrinsic("llvm.fabs", value)
        return self.builder.fcmp_ordered("<", magnitude, value.type(limit))

    def _call_intrinsic(self, name: str, *arguments: Any) -> Any:
        double = ir.DoubleType()
        signature = ir.FunctionType(double, [double] * len(arguments))
        function = self.builder.module.declare_intrinsic(name, [double], signature)
        return self.builder.call(function, arguments)

    def load_variables(self, variables: Any, target_type: Any) -> list[Any]:
        return [
            self.context.cast(
                self.builder, self.loadvar(variable.name), self.typeof(variable.name), target_type
            )
            for variable in variables
        ]

    def _raise_if(self, condition: Any, cause: str) -> None:
        message = f"{format_location(self.loc.filename, self.loc.line)}: {cause}"
        with cgutils.if_unlikely(self.builder, condition):
            self.return_exception(ArithmeticMismatch, (message,), self.loc)


@register_pass(mutates_CFG=False, analysis_only=False)
class _PromoteFloatArguments(FunctionPass):  # type: ignore[misc]
    """Rewrites `float(x)` to `float(+x)`. Unary plus converts a bool to an integer.

    An `overload` of `float` would instead apply to all Numba code in the process.
    """

    _name = "hardwire_promote_float_arguments"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function_ir = state.func_ir
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        has_changed = False
        for block in function_ir.blocks.values():
            statements = []
            for statement in block.body:
                call = statement.value if isinstance(statement, numba_ir.Assign) else None
                if call is not None and _is_numeric_float_call(function_ir, call):
                    promoted = block.scope.redefine("$promoted", call.loc)
                    promotion = numba_ir.Expr.unary(operator.pos, call.args[0], call.loc)
                    statements.append(numba_ir.Assign(promotion, promoted, call.loc))
                    call.args = [promoted]
                    has_changed = True
                statements.append(statement)
            block.body = statements
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        return has_changed


def _is_numeric_float_call(function_ir: Any, expression: Any) -> bool:
    """Return whether `expression` calls `float` on anything but a string constant such as "inf"."""
    if not (isinstance(expression, numba_ir.Expr) and expression.op == "call" and expression.args):
        return False
    callee, argument = (
        ir_utils.guard(ir_utils.find_const, function_ir, variable)
        for variable in (expression.func, expression.args[0])
    )
    return callee is float and len(expression.args) == 1 and not isinstance(argument, str)


def create_compiler(lower_class: type) -> type:
    """Return a `pipeline_class` for `numba.njit` that lowers with `lower_class`."""

    @register_pass(mutates_CFG=True, analysis_only=False)
    class LoweringPass(typed_passes.NativeLowering):  # type: ignore[misc]
        _name = f"hardwire_{lower_class.__name__}"
        lowering_class = lower_class

    class Compiler(compiler.Compiler):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            (pipeline,) = super().define_pipelines()
            pipeline.passes = [
                (
                    LoweringPass if compiler_pass is typed_passes.NativeLowering else compiler_pass,
                    description,
                )
                for compiler_pass, description in pipeline.passes
            ]
            pipeline.add_pass_after(_PromoteFloatArguments, untyped_passes.InlineClosureLikes)
            pipeline.finalize()
            return [pipeline]

    return Compiler


CHECKED_COMPILER = create_compiler(CheckedLower)
