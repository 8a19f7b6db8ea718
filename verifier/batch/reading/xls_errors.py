"""The cells of an xls sheet that show an error. calamine reads them as empty."""

import io
from typing import IO

from verifier.batch.reading.xlsx_errors import Place, shown_error


def error_cells(file: IO[bytes], sheet: str) -> dict[Place, str] | None:
    """None for a workbook of another format, and for one that calamine reads and xlrd does not."""
    file.seek(0)
    if file.read(2) == b"PK":  # the other formats are archives
        return None
    import xlrd

    file.seek(0)
    try:
        # Its remarks would go to stdout, which carries the rows.
        book = xlrd.open_workbook(
            file_contents=file.read(), logfile=io.StringIO(), on_demand=True, ragged_rows=True
        )
        cells = book.sheet_by_name(sheet)
    except Exception:  # it answers an odd file with errors of many kinds
        return None
    return {
        (row, column): shown_error(xlrd.error_text_from_code.get(cells.cell_value(row, column)))
        for row in range(cells.nrows)
        for column, kind in enumerate(cells.row_types(row))
        if kind == xlrd.XL_CELL_ERROR
    }
