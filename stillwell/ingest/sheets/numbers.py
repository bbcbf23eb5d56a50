"""Numbers and states as people write them."""

import numpy as np
import polars as pl

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError

_STATES = {
    **dict.fromkeys(
        ["true", "on", "open", "opened", "yes", "running", "run", "active", "wahr", "vrai"], "1"
    ),
    **dict.fromkeys(
        ["false", "off", "closed", "close", "no", "stopped", "stop", "inactive", "falsch", "faux"],
        "0",
    ),
}
BLANKS = ("nan", "na", "n/a", "#n/a", "null", "none", "-", "--")
_GROUPED = r"^[-+]?[1-9]\d{0,2}(\%s\d{3})+$"


class Numbers:
    """Reads one file's cells. Its decimal mark is settled by the first cell that can tell."""

    def __init__(self, source: str) -> None:
        self._source, self._mark = source, ""

    def of(self, cells: pl.Series) -> Array:
        """NaN where a cell is blank, or is not a number."""
        numbers = cells.cast(pl.Float64, strict=False)
        is_odd = numbers.is_null() & cells.is_not_null()
        if not self._mark and cells.filter(is_odd).str.contains(r"\d,\d").any():
            self._mark = self._find_mark(cells)
        odd = (cells.is_not_null() if self._mark == "," else is_odd).arg_true()
        found = numbers.to_numpy(writable=True)
        found[odd.to_numpy()] = self._spelled_out(cells.gather(odd)).to_numpy()
        return np.where(np.isinf(found), np.nan, found)

    def _spelled_out(self, cells: pl.Series) -> pl.Series:
        group = "." if self._mark == "," else ","
        cells = cells.str.to_lowercase().replace(_STATES).str.replace("\N{MINUS SIGN}", "-")
        cells = cells.str.replace_all(rf"[{group}\s'](\d{{3}})\b", "$1").str.replace(r"\s*%$", "")
        if self._mark == ",":
            cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        return cells.cast(pl.Float64, strict=False)

    def _find_mark(self, cells: pl.Series) -> str:
        """A mark that comes last in a number, where it could not be grouping thousands."""
        telling = {
            mark: cells.filter(
                cells.str.contains(rf"^[-+]?[\d.,\s']*\{mark}\d+([eE][-+]?\d+)?$")
                & ~cells.str.contains(_GROUPED % mark)
            )
            for mark in ".,"
        }
        marks = [mark for mark, found in telling.items() if len(found)]
        if len(marks) == 1:
            return marks[0]
        if marks:
            raise StillwellError(
                f"{self._source} mixes decimal points ({telling['.'][0]}) "
                f"and commas ({telling[','][0]})"
            )
        for example in cells.filter(cells.str.contains(_GROUPED % ","))[:1]:
            raise StillwellError(
                f"{self._source}: {example} could have a decimal comma or a thousands separator; "
                "export it with decimal points and no grouping"
            )
        return ""
