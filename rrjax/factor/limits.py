"""The sizes of data that a regression accepts."""

from rrjax.errors import DataError

MIN_ROWS = 3
# At these limits a fit needs about 4 GB.
MAX_CELLS = 50_000_000
MAX_SHORT_SIDE = 5_000
MAX_ROWS = 200_000  # each keeps a held-out error for every pair of penalties
MAX_NONLINEAR_ROWS = 50_000  # each has a thousand features of the curve
MAX_COLUMNS = 500_000  # each keeps its loadings in every fit


def check_size(rows: int, columns: int) -> None:
    """Refuse a matrix that is too small to fit, or that would take hours or exhaust memory."""
    if rows < MIN_ROWS or columns < 1:
        raise DataError(
            f"X has {rows} sample(s) and {columns} column(s). A fit needs {MIN_ROWS} rows and 1 column."
        )
    too_long = rows > MAX_ROWS or columns > MAX_COLUMNS
    if too_long or min(rows, columns) > MAX_SHORT_SIDE or rows * columns > MAX_CELLS:
        raise DataError(
            f"X has {rows:,} rows and {columns:,} columns. The limits are {MAX_CELLS:,} values, {MAX_ROWS:,} "
            f"rows, {MAX_COLUMNS:,} columns, and {MAX_SHORT_SIDE:,} for the smaller of the two counts. Use "
            "fewer rows or columns."
        )
