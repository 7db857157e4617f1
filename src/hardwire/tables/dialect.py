"""Options that describe the format of a table file."""

from dataclasses import dataclass
from typing import Self

from hardwire.config.options import Options


@dataclass(frozen=True)
class Dialect:
    """The format of a table file.

    A field that is None is detected from the contents, except `encoding`, which defaults to UTF-8.
    `header_row` is 1-based, and 0 means that there is no header.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    time_unit: str | None = None
    time_format: str | None = None
    is_auxiliary: bool = False
    """Whether the table is a companion, such as a cost file, of the table that the options
    describe. If so, `decimal` applies only to numbers whose decimal mark is ambiguous."""

    @classmethod
    def from_options(cls, options: Options) -> Self:
        return cls(
            encoding=options.encoding,
            delimiter=options.delimiter,
            decimal=options.decimal,
            header_row=options.header_row,
            time_unit=options.time_unit,
            time_format=options.time_format,
        )

    def derive_auxiliary(self) -> Dialect:
        """Return the dialect of a companion table, which inherits `encoding` and `decimal`."""
        return Dialect(self.encoding, decimal=self.decimal, is_auxiliary=True)


DETECTED = Dialect()
"""The dialect of a table for which no option is set."""
