"""Extraction of an FMU archive to a temporary directory."""

import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import fmpy

from hardwire.errors import InputError

MAX_ARCHIVE_BYTES = 2**31


class ExtractedFmu:
    """The files and the model description of an FMU.

    `description` is FMPy's ModelDescription. `interface` is its CoSimulation element if that has a
    binary for this platform, and otherwise its ModelExchange element.
    """

    def __init__(self, name: str, archive: bytes) -> None:
        self.name = name
        self._directory = tempfile.TemporaryDirectory(
            prefix="hardwire-", ignore_cleanup_errors=True
        )
        self.path = Path(self._directory.name)
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as zip_file:
                if sum(file.file_size for file in zip_file.infolist()) > 4 * MAX_ARCHIVE_BYTES:
                    raise ValueError("it unpacks to more than 8 GB")
                zip_file.extractall(self.path)
            self.description = fmpy.read_model_description(self.path, validate=False)
            self._read_unsigned_bounds()
        except Exception as error:  # FMPy raises the base class Exception.
            raise InputError(f"{name}: not an FMU that can be read ({error}).") from error
        self.version: int = self.description.fmiMajorVersion
        self.interface = self._choose_interface()

    @property
    def is_co_simulation(self) -> bool:
        return self.interface is self.description.coSimulation

    def delete_files(self) -> None:
        self._directory.cleanup()

    def _read_unsigned_bounds(self) -> None:
        """Read `min` and `max` of unsigned variables, which FMPy omits."""
        variables = self.description.modelVariables
        unsigned_variables = {
            variable.name: variable for variable in variables if variable.type.startswith("UInt")
        }
        if unsigned_variables:
            tree = ElementTree.parse(self.path / "modelDescription.xml")
            for element in tree.iterfind("ModelVariables/*"):
                if variable := unsigned_variables.get(element.get("name")):
                    variable.min = element.get("min")
                    variable.max = element.get("max")

    def _choose_interface(self) -> Any:
        description = self.description
        interfaces = list(filter(None, (description.coSimulation, description.modelExchange)))
        if self.version not in (2, 3) or not interfaces:
            raise InputError(
                f"{self.name}: export it for co-simulation or model exchange, in FMI 2 or 3."
            )
        platform = fmpy.platform if self.version == 2 else fmpy.platform_tuple
        binaries = self.path / "binaries"
        for interface in interfaces:
            library = interface.modelIdentifier + fmpy.sharedLibraryExtension
            if (binaries / platform / library).exists():
                return interface
        platforms = ", ".join(sorted({path.parent.name for path in binaries.glob("*/*")})) or "none"
        raise InputError(
            f"{self.name} has no binary for this platform, {platform}. It has: {platforms}."
        )
