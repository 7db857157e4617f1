"""File suffixes of the supported formats, and of recognized formats that are not supported."""

from pathlib import Path

from hardwire.errors import InputError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".log", ".lvm")
"""A file whose suffix is not listed anywhere in this module is also read as text."""
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MATLAB_SUFFIXES = (".mat",)
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *MATLAB_SUFFIXES)
MODEL_SUFFIXES = (".py", ".pomdp", ".fmu")

_UNSUPPORTED_FORMATS = {
    suffix: format_name
    for format_name, suffixes in {
        "POMDPX": ".pomdpx",
        "RDDL": ".rddl",
        "PRISM": ".prism .nm",
        "Simulink": ".slx .mdl",
        "Modelica": ".mo",
        "MATLAB code": ".m .mlx",
        "Jupyter notebook": ".ipynb",
        "JSON": ".json .jsonl .ndjson",
        "XML": ".xml",
        "YAML": ".yaml .yml",
        "HTML": ".html .htm",
        "PDF": ".pdf",
        "Numbers": ".numbers",
        "HDF5": ".h5 .hdf5",
        "NetCDF": ".nc",
        "Arrow": ".arrow .feather",
        "NumPy": ".npy .npz",
        "Pickle": ".pkl .pickle",
        "SQLite": ".db .db3 .sqlite .sqlite3",
        "ARFF": ".arff",
        "TDMS": ".tdms",
        "MDF": ".mdf .mf4",
        "ULog": ".ulg",
        "ROS bag": ".bag .mcap",
        "Oscilloscope waveform": ".wfm .isf .trc",
        "WAV": ".wav",
        "Compressed": ".zip .gz .bz2 .xz .zst .7z .tar",
    }.items()
    for suffix in suffixes.split()
}


def require_supported_format(path: Path) -> None:
    """Raise InputError if the suffix of `path` belongs to a known unsupported format."""
    if format_name := _UNSUPPORTED_FORMATS.get(path.suffix.lower()):
        raise InputError(
            f"{path}: {format_name} files are not supported. A table must be delimited text "
            "(.csv), Parquet, a workbook (.xlsx, .ods) or a MATLAB .mat file. A model must be a "
            ".py, .fmu or .pomdp file."
        )
