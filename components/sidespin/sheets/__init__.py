"""Label sheets as people save them: read to the clean sheet's result, or refused with the reason."""

from sidespin.sheets.files import MISSING_FILE
from sidespin.sheets.reader import find_sheet, read_labels

__all__ = ["MISSING_FILE", "find_sheet", "read_labels"]
