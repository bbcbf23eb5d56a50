"""Text that stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

from stillwell.core.errors import printable

_FORMULA = re.compile(r"(^|[;,])(?=[\s\"]*[-+=@])")


def csv_line(cells: Iterable[object]) -> str:
    r"""Whatever could start a formula gets an apostrophe, under any separator.

    >>> csv_line([-1, "=1+1", 'a;@b,"c"\n'])
    '-1,\'=1+1,"a;\'@b,""c""\\n"\n'
    """
    line = io.StringIO()
    texts = (
        _FORMULA.sub("\\g<1>'", printable(cell)) if isinstance(cell, str) else cell
        for cell in cells
    )
    csv.writer(line, lineterminator="\n").writerow(texts)
    return line.getvalue()
