"""The file of parameter ranges that overrides those of a Plant."""

import pytest

from hardwire import InputError, Plant
from hardwire.sources.plant.parameters import override_parameter_ranges


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"gain": [2, 1]}', ': the parameter "gain" needs a range'),
        ('{"gain": 1, "gain": 2}', ': "gain" is given 2 times'),
        ('{"gain": 1' + "0" * 400 + "}", ": the number that begins 1000"),
        ('{"gain": 1,\n}', ", line 1, column 11: damaged"),
    ],
)
def test_parameter_file_error_includes_the_path(tmp_path, text, message):
    plant = Plant(len, len, len, inputs=["x"], outputs={"u": (0, 1)}, parameters={"gain": (0, 9)})
    (path := tmp_path / "parameters.json").write_text(text)
    with pytest.raises(InputError) as exc_info:
        override_parameter_ranges(plant, "plant", tmp_path)
    assert str(exc_info.value).startswith(f"{path}{message}")
