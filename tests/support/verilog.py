"""Co-simulation of exported Verilog in Icarus as the controller of a Gymnasium environment."""

import math
import subprocess

import numpy as np

from hardwire.export import export
from hardwire.verification.toolchain import find_tool, run_tool

_BENCH_TEMPLATE = """
module loop;
    reg clk = 0, reset = 1;
    reg signed [15:0] {inputs};
    m machine (.clk(clk), .reset(reset), .valid(1'b1), {ports});
    initial begin
        #1 clk = 1;
        #1 {{clk, reset}} = 0;
        while ($fscanf(32'h8000_0000, "{formats}", {inputs}) == {count}) begin
            #1 clk = 1;
            #1 clk = 0;
            $display("%0d", machine.out_{output});
            $fflush;
        end
    end
endmodule
"""


def run_verilog_episode(machine, env, seed, build_directory):
    """Run one episode and return its total reward.

    `machine` must have linear inputs and one discrete output.
    """
    export(machine, "verilog", name="m", out=build_directory)
    port_names = [f"in_{input_spec.name}" for input_spec in machine.inputs]
    bench = _BENCH_TEMPLATE.format(
        inputs=", ".join(port_names),
        ports=", ".join(f".{name}({name})" for name in port_names),
        formats=" ".join(["%d"] * len(port_names)),
        count=len(port_names),
        output=machine.outputs[0].name,
    )
    (build_directory / "loop.v").write_text(bench)
    run_tool(build_directory, "iverilog", "-o", "loop", "loop.v", "m.v")
    coders = [input_spec.coder for input_spec in machine.inputs]
    command = [find_tool("vvp"), "-n", build_directory / "loop"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        observation, _ = env.reset(seed=seed)
        episode_return = 0.0
        is_done = False
        while not is_done:
            codes = (
                np.clip(math.floor(reading / coder.scale) - coder.zero, -32767, 32767)
                for reading, coder in zip(observation, coders, strict=True)
            )
            print(*codes, file=process.stdin, flush=True)
            action = int(process.stdout.readline())
            observation, reward, terminated, truncated, _ = env.step(action)
            episode_return += reward
            is_done = terminated or truncated
    return episode_return
