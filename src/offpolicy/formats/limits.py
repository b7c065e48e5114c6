"""Sizes past which input is refused. All are far above real use."""

MIB = 1 << 20

MAX_LINE = 128 * MIB
"""Bytes in one line of text. An RLlib line holds a whole batch."""
MAX_HELD = 1024 * MIB
"""Bytes of one file held in memory: decompressed, re-encoded, piped in, or a workbook."""
MAX_COLUMNS = 100_000
"""Columns in one table."""
MAX_CELLS = 50_000_000
"""Cells in the used range of one worksheet."""
MAX_POLICY_CELLS = 100_000_000
"""Rows times columns of a policy table, which is always held in memory."""
MAX_NESTING = 100
"""Depth of lists and objects that is sure to be read. Parsers stop near ten times this."""
MAX_TITLE_LINES = 100
"""Lines above a header."""
