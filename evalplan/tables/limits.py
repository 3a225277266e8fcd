"""Input size limits. Each is checked before the work that it bounds."""

from evalplan.errors import InputError

FILES = 100_000
TABLE_BYTES = 4 * 2**30  # A table that is held in memory.
DOCUMENT_BYTES = 2**30  # A JSON or XML document that is parsed into Python objects.
ARCHIVE_BYTES = 64 * 2**30
EXPANSION = 500  # The compression ratio above which an archive is taken for a zip bomb.
ALWAYS_UNPACKED = 32 * 2**20  # Archives up to this size are exempt from EXPANSION.
WORKBOOK_BYTES = 256 * 2**20
LINE_BYTES = 4 * 2**20
ROWS = 50_000_000
WORKBOOK_CELLS = 20_000_000
COLUMNS = 5_000
RUNS_TIMES_CASES = 200_000_000
NESTING = 500
TITLE_ROWS = 50


def check_limit(source: object, size: int, limit: int, unit: str) -> None:
    """Raise InputError if `size` exceeds `limit`."""
    if size > limit:
        raise InputError(f"{source}: more than the limit of {limit:,} {unit}.")
