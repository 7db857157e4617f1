"""Replay of recorded rows, with several programs, episodes and initial memories."""

import math

import numpy as np

from hardwire.machine import Signal
from hardwire.machine.runtime.interpreter import FAULT, UNREADABLE
from hardwire.machine.runtime.replay import replay_episodes, step_rows
from tests.support.parts import make_element, make_last_term, make_law_machine


def assemble_accumulator(gain):
    total = Signal("total", make_element(make_last_term("total"), x=gain), reset=0)
    return make_law_machine(make_element(total=1), signals=[total]).runtime.program


def test_each_program_is_reset_at_each_episode_boundary():
    programs = [assemble_accumulator(gain) for gain in (1, 10)]
    bytecode = np.array([program.bytecode for program in programs])
    rows = np.array([[1], [2], [3], [math.nan]])
    replay = replay_episodes(bytecode, programs[0].memory[None], rows, np.array([2, 2, 4]))
    assert replay.actions[:, :, 0].tolist() == [[1, 3, 3, 6], [10, 30, 30, 60]]
    assert replay.flags.tolist() == [[0, 0, 0, FAULT | UNREADABLE]] * 2


def test_step_rows_continues_each_row_from_its_own_memory():
    program = assemble_accumulator(1)
    memories = np.tile(program.memory, (2, 1))
    rows = np.array([[1.0], [5.0]])
    assert step_rows(program.bytecode, memories, rows, 1).ravel().tolist() == [1, 5]
    assert step_rows(program.bytecode, memories, rows, 1).ravel().tolist() == [2, 10]
