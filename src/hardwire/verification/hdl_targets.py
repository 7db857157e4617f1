"""Conformance targets of the Verilog export: Icarus, Verilator's linter, and an iCE40 UP5K."""

import json

from hardwire.export import verilog
from hardwire.export.templates import render_template
from hardwire.verification.conformance_case import ConformanceCase, Metrics, check_driver_output
from hardwire.verification.toolchain import ConformanceError, find_tool, run_tool

_UP5K_LOGIC_CELLS = 5280


def check_icarus(case: ConformanceCase) -> Metrics:
    """Simulate the module of `case` with a generated test bench."""
    files = verilog.render_files(case.machine, case.name, case.online_learning, case.code_vectors)
    (module_file, module_source), (_, bench_source) = files.items()
    # The test bench is renamed so that an existing one, with other vectors, does not replace it.
    sources = {module_file: module_source, "bench": bench_source}
    with case.create_build_directory(sources) as directory:
        arguments = "-g2005", "-Wall", "-o", "bench.vvp", "bench", module_file
        run_tool(directory, "iverilog", *arguments, must_be_silent=True)
        check_driver_output(run_tool(directory, "vvp", "-n", "bench.vvp"), len(case.code_vectors))
    return {"steps": len(case.code_vectors)}


def check_verilator(case: ConformanceCase) -> Metrics:
    module_file, module_source = _render_module(case)
    with case.create_build_directory({module_file: module_source}) as directory:
        # Recent versions print a summary on success. Any warning sets a nonzero exit status.
        run_tool(directory, "verilator", "--lint-only", "-Wall", module_file)
    return {}


def check_ice40(case: ConformanceCase) -> Metrics:
    """Return the LUT count of the module and, if it fits a UP5K, its maximum clock frequency.

    The chip has too few pins for most machines, so the module is timed between shift registers.
    """
    find_tool("nextpnr-ice40")
    module_file, module_source = _render_module(case)
    name = module_file.removesuffix(".v")
    with case.create_build_directory({module_file: module_source}) as directory:
        script = f"synth_ice40 -top {name} -json module.json"
        run_tool(directory, "yosys", "-q", "-p", script, module_file)
        netlist = json.loads((directory / "module.json").read_text("utf-8"))["modules"][name]
        lut_count = sum(cell["type"] == "SB_LUT4" for cell in netlist["cells"].values())
        if lut_count > _UP5K_LOGIC_CELLS:
            return {"luts": lut_count}
        port_widths = {
            direction: {
                port_name: len(port["bits"])
                for port_name, port in netlist["ports"].items()
                if port["direction"] == direction and port_name != "clk"
            }
            for direction in ("input", "output")
        }
        wrapper = render_template("pins.v.j2", __package__, name=name, port_widths=port_widths)
        (directory / "pins").write_text(wrapper, "utf-8")
        script = (
            f"read_json module.json; read_verilog pins; hierarchy -top {name}_pins; flatten; "
            f"synth_ice40 -top {name}_pins -json top.json"
        )
        run_tool(directory, "yosys", "-q", "-p", script)
        device_flags = "--up5k", "--package", "sg48", "--timing-allow-fail"
        file_flags = "--json", "top.json", "--report", "report.json"
        try:
            run_tool(directory, "nextpnr-ice40", "-q", *device_flags, *file_flags)
        except ConformanceError as error:
            if "no BELs remaining" in str(error):
                return {"luts": lut_count}
            raise
        (clock,) = json.loads((directory / "report.json").read_text("utf-8"))["fmax"].values()
    return {"luts": lut_count, "megahertz": round(clock["achieved"], 1)}


def _render_module(case: ConformanceCase) -> tuple[str, str]:
    """Return the file name and the source of the Verilog module, without its test bench."""
    first_vector = case.code_vectors[:1]
    files = verilog.render_files(case.machine, case.name, case.online_learning, first_vector)
    return next(iter(files.items()))
