"""SpreadsheetBench: edit a real workbook with Python, and be graded on its cells."""
