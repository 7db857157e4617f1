"""Builders of test FMUs for FMI 2 and FMI 3."""

import subprocess
import sys
import zipfile
from pathlib import Path

import fmpy
from fmpy.fmi2 import FMU2Model, FMU2Slave
from fmpy.fmi3 import FMU3Model, FMU3Slave

from tests.support.c import run_tool

TANK_TEMPLATE = """
from {package} import {slave}, {causality} as Causality, {real} as Real
from {package} import DefaultExperiment, {variability} as Variability


class Tank({slave}):
    default_experiment = DefaultExperiment(start_time=0.0, stop_time=20.0, step_size=0.5)

    def __init__(self, **options):
        super().__init__(**options)
        self.time = 0.0
        self.inflow = 0.0
        self.level = 0.0
        self.leak = 0.2
        self.register_variable(Real("inflow", causality=Causality.input))
        self.register_variable(Real("level", causality=Causality.output))
        tunable = Variability.tunable
        self.register_variable(Real("leak", causality=Causality.parameter, variability=tunable))
        {register_time}

    def do_step(self, time, step_size):
        self.level += step_size * (self.inflow - self.leak * self.level)
        return self.level < 50
"""


def build_fmu(output_directory, version=2):
    """Build the tank with PythonFMU for FMI `version`, and return the path of the FMU."""
    is_fmi3 = version == 3
    package = "pythonfmu3" if is_fmi3 else "pythonfmu"
    names = {key: f"Fmi{version}{key.title()}" for key in ("slave", "causality", "variability")}
    register_time = 'self.register_variable(Real("time", causality=Causality.independent))'
    text = TANK_TEMPLATE.format(
        package=package,
        real="Float64" if is_fmi3 else "Real",
        register_time=register_time if is_fmi3 else "",
        **names,
    )
    script = output_directory / f"tank{version}.py"
    script.write_text(text)
    command = [sys.executable, "-m", package, "build", "-f", script, "-d", output_directory]
    subprocess.run(command, check=True, capture_output=True)
    return output_directory / "Tank.fmu"


STRICT_DESCRIPTIONS = {
    2: """<fmiModelDescription fmiVersion="2.0" guid="TOKEN" numberOfEventIndicators="1">
<INTERFACE modelIdentifier="tank"/>
<UnitDefinitions><Unit name="tick"><BaseUnit s="1" factor="0.001"/></Unit></UnitDefinitions>
<TypeDefinitions>
  <SimpleType name="Height"><Real unit="m"/></SimpleType>
  <SimpleType name="Gear"><Enumeration>
    <Item name="low" value="1"/><Item name="medium" value="2"/><Item name="high" value="10"/>
  </Enumeration></SimpleType>
</TypeDefinitions>
<DefaultExperiment stopTime="10" stepSize="0.5"/>
<ModelVariables>
  <ScalarVariable name="time" valueReference="0" causality="independent">
    <Real unit="s"/></ScalarVariable>
  <ScalarVariable name="valve" valueReference="1"><Real max="1"/></ScalarVariable>
  <ScalarVariable name="inflow" valueReference="1" causality="input">
    <Real start="0" min="0" unit="m/s"/></ScalarVariable>
  <ScalarVariable name="demand" valueReference="2" causality="input">
    <Real start="0" min="0" max="1"/></ScalarVariable>
  <ScalarVariable name="level" valueReference="3" causality="output">
    <Real declaredType="Height"/></ScalarVariable>
  <ScalarVariable name="height" valueReference="3" initial="exact">
    <Real start="0"/></ScalarVariable>
  <ScalarVariable name="leak" valueReference="4" causality="parameter" variability="fixed">
    <Real start="0.2"/></ScalarVariable>
  <ScalarVariable name="gear" valueReference="5" causality="input" variability="discrete">
    <Enumeration declaredType="Gear" start="1"/></ScalarVariable>
</ModelVariables>
<ModelStructure><Derivatives><Unknown index="5"/></Derivatives></ModelStructure>
</fmiModelDescription>""",
    3: """<fmiModelDescription fmiVersion="3.0" instantiationToken="TOKEN">
<INTERFACE modelIdentifier="tank"/>
<UnitDefinitions><Unit name="tick"><BaseUnit s="1" factor="0.001"/></Unit></UnitDefinitions>
<TypeDefinitions>
  <Float64Type name="Height" unit="m"/>
  <EnumerationType name="Gear">
    <Item name="low" value="1"/><Item name="medium" value="2"/><Item name="high" value="10"/>
  </EnumerationType>
</TypeDefinitions>
<DefaultExperiment stopTime="10" stepSize="0.5"/>
<ModelVariables>
  <Float64 name="time" valueReference="0" causality="independent" unit="s"/>
  <Float64 name="inflow" valueReference="1" causality="input" start="0" min="0" max="1" unit="m/s">
    <Alias name="valve"/></Float64>
  <Float64 name="demand" valueReference="2" causality="input" start="0" min="0" max="1"/>
  <Float64 name="level" valueReference="3" causality="output" declaredType="Height"
    initial="exact" start="0"><Alias name="height"/></Float64>
  <Float64 name="leak" valueReference="4" causality="parameter" start="0.2"/>
  <Enumeration name="gear" valueReference="5" causality="input" declaredType="Gear" start="1"/>
  <Float64 name="scale" valueReference="6" causality="structuralParameter" start="1"/>
  <!-- more variables -->
</ModelVariables>
<ModelStructure>
  <ContinuousStateDerivative valueReference="3"/><EventIndicator valueReference="3"/>
</ModelStructure>
</fmiModelDescription>""",
}


def compile_strict_library(output_directory, *flags):
    """Compile strict_fmu.c, with a stub that returns OK for each FMI function that it lacks."""
    classes = FMU2Model, FMU2Slave, FMU3Model, FMU3Slave
    names = {name for cls in classes for name in dir(cls) if name.startswith("fmi")}
    stub_source = output_directory / "defaults.c"
    stubs = (f"__attribute__((weak)) int {name}() {{ return 0; }}" for name in names)
    stub_source.write_text("".join(stubs))
    library = output_directory / "tank.so"
    source = Path(__file__).with_name("strict_fmu.c")
    run_tool("gcc", "-w", "-shared", "-fPIC", *flags, source, stub_source, "-o", library)
    return library


def pack_strict_fmu(path, library, version, token="", interface="CoSimulation", replacements=()):
    """Write an FMU with `library` to `path`. `replacements` edits its model description."""
    description = STRICT_DESCRIPTIONS[version]
    for old, new in {"TOKEN": token, "INTERFACE": interface, **dict(replacements)}.items():
        assert old in description
        description = description.replace(old, new)
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("modelDescription.xml", description)
        archive.write(library, f"binaries/{platform}/tank{fmpy.sharedLibraryExtension}")
    return path
