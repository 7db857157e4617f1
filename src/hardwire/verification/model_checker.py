"""Reachability analysis by bounded model checking (BMC), k-induction and Spacer."""

import itertools
import time
from typing import NamedTuple

import z3

from hardwire.verification.smt_encoding import Formula, Frame, Goal, TransitionSystem

_SPACER_DEPTH = 4
"""The depth at which Spacer runs once, if k-induction has not succeeded."""
_INDUCTION_TIME_FRACTION = 1 / 8
_SPACER_TIME_FRACTION = 1 / 3
"""The fractions of the remaining time for one induction step and for Spacer."""


class ReachabilityResult(NamedTuple):
    is_reachable: bool | None
    """None on a timeout. If True, the model of `solver` is a shortest trace through `frames`."""
    frames: list[Frame]
    solver: Formula


def check_reachability(
    system: TransitionSystem, goal: Goal, timeout_seconds: float
) -> ReachabilityResult:
    """Decide whether some input sequence leads `system` to `goal`.

    BMC unrolls one step at a time. At each depth, k-induction tries to exclude all longer traces.
    """
    deadline = time.perf_counter() + timeout_seconds
    bmc_solver = z3.Solver()
    induction_solver = z3.Solver()
    frames = []
    bmc_memory = system.create_initial_memory()
    induction_memory = system.create_symbolic_memory()
    should_try_induction = True
    for depth in itertools.count(1):
        frames.append(Frame(system, bmc_memory))
        status, bmc_memory = _unroll_step(
            bmc_solver, frames[-1], goal, deadline - time.perf_counter()
        )
        if status != z3.unsat:
            return ReachabilityResult(True if status == z3.sat else None, frames, bmc_solver)
        if should_try_induction:
            induction_solver.add(system.encode_memory_bounds(induction_memory))
            seconds = (deadline - time.perf_counter()) * _INDUCTION_TIME_FRACTION
            status, induction_memory = _unroll_step(
                induction_solver,
                Frame(system, induction_memory),
                goal,
                seconds,
                should_keep_model=False,
            )
            if status != z3.unsat and depth == _SPACER_DEPTH:
                seconds = (deadline - time.perf_counter()) * _SPACER_TIME_FRACTION
                status = _run_spacer(system, goal, seconds)
                should_try_induction = status != z3.sat
            if status == z3.unsat:
                return ReachabilityResult(False, frames, bmc_solver)
    raise AssertionError


def check_satisfiability(solver: Formula, timeout_seconds: float, *assumptions: Formula) -> Formula:
    """Return z3.sat, z3.unsat, or z3.unknown if `solver` does not finish in `timeout_seconds`."""
    # Z3's timeout is a 32-bit count of milliseconds, in which 0 means no limit.
    solver.set(timeout=int(min(max(1000 * timeout_seconds, 1), 2**31)))
    return solver.check(*assumptions) if timeout_seconds > 0 else z3.unknown


def _unroll_step(
    solver: Formula,
    frame: Frame,
    goal: Goal,
    timeout_seconds: float,
    should_keep_model: bool = True,
) -> tuple[Formula, list[Formula]]:
    """Add `frame` to `solver`. Return whether it can satisfy `goal`, and the next memory.

    If it can and `should_keep_model`, the solver retains its model. Otherwise the solver assumes
    from then on that `goal` is false in this frame.
    """
    goal_formula = goal(frame)
    next_memory = frame.system.create_symbolic_memory()
    goal_literal = z3.FreshBool()
    solver.add(
        *frame.constraints,
        goal_literal == goal_formula,
        *(left == right for left, right in zip(next_memory, frame.next_memory, strict=True)),
    )
    status = check_satisfiability(solver, timeout_seconds, goal_literal)
    if not (should_keep_model and status == z3.sat):
        solver.add(z3.Not(goal_literal))
    return status, next_memory


def _run_spacer(system: TransitionSystem, goal: Goal, timeout_seconds: float) -> Formula:
    """Search for an inductive invariant with Spacer, Z3's solver for constrained Horn clauses.

    Return z3.sat if `goal` is reachable, z3.unsat if it is not, and otherwise z3.unknown.
    """
    memory = system.create_symbolic_memory()
    frame = Frame(system, memory)
    goal_formula = goal(frame)
    variables = [*memory, *frame.free_variables]
    invariant = z3.Function("reached", *[z3.IntSort()] * len(memory), z3.BoolSort())
    step = z3.And(invariant(*memory), system.encode_memory_bounds(memory), *frame.constraints)
    solver = z3.SolverFor("HORN")
    solver.add(invariant(*system.create_initial_memory()))
    solver.add(z3.ForAll(variables, z3.Implies(step, invariant(*frame.next_memory))))
    solver.add(z3.ForAll(variables, z3.Implies(z3.And(step, goal_formula), False)))
    # The clauses are satisfiable if and only if an invariant excludes the goal.
    status = check_satisfiability(solver, timeout_seconds)
    if status == z3.sat:
        return z3.unsat
    return z3.sat if status == z3.unsat else z3.unknown
