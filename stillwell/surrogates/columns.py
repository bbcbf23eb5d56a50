"""Rows of mixed columns. `sizes` gives each column's number of categories, or CONTINUOUS."""

from collections.abc import Sequence

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError

CONTINUOUS = 0
MAX_CATEGORIES = 4096  # of all columns together, counting one for each that is continuous


def checked(rows: Array, sizes: Sequence[int] | Array) -> tuple[Array, Array]:
    """Rows as float32 and their sizes, once every value is known to fit its column."""
    rows, counts = np.ascontiguousarray(rows, np.float32), np.asarray(sizes, np.int64)
    if not len(counts) or counts.min() < 0 or counts.clip(1).sum() > MAX_CATEGORIES:
        raise StillwellError(f"expected columns with at most {MAX_CATEGORIES:,} categories in all")
    if rows.ndim != 2 or rows.shape[1] != len(counts):
        raise StillwellError(f"expected rows of {len(counts)} columns, not shape {rows.shape}")
    is_category = (rows >= 0) & (rows < counts) & (rows == np.floor(rows))
    is_fit = np.where(counts == CONTINUOUS, np.isfinite(rows), is_category)
    if not is_fit.all():
        row, column = np.argwhere(~is_fit)[0]
        wanted = f"a category from 0 to {counts[column] - 1}" if counts[column] else "a number"
        raise StillwellError(f"row {row} column {column}: {rows[row, column]:g} is not {wanted}")
    return rows, counts
