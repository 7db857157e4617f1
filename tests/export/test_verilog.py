"""Tests of the comments in the generated Verilog module."""

from hardwire.export import render_files
from hardwire.machine import Cuts, Input, State, Symbols
from tests.support.parts import make_link, make_machine


def test_port_comments_list_symbols_cut_points_and_labels():
    inputs = [Input("door", Symbols(("shut", "open"))), Input("level", Cuts((1.5, 4.0)))]
    states = [State("on", [make_link(y=0, to="end")]), State("end", label="benign")]
    module_text = render_files(make_machine(inputs=inputs, states=states), "verilog", "m")["m.v"]
    port_list, *_ = module_text.split(");")
    assert "0='shut', 1='open'" in port_list
    assert "1.5, 4" in port_list
    assert "0='benign'" in port_list
