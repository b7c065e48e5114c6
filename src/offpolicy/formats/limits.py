"""Sizes past which input is refused. All are far above real use."""

import math

from offpolicy.support.errors import InputError

MIB = 1 << 20

MAX_LINE = 128 * MIB
"""Bytes in one line of text. An RLlib line holds a whole batch."""
MAX_HELD = 1024 * MIB
"""Bytes of one file held in memory: decompressed, re-encoded, piped in, or a workbook."""
MAX_ARRAYS = 4096 * MIB
"""Bytes of the arrays in one HDF5 file or NumPy archive, which are read whole."""
MAX_ELEMENTS = 1024
"""Numbers in one observation, each of which gets a column. Longer ones are images or the like."""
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


def check_elements(name: str, shape: tuple[int, ...]) -> None:
    """`shape` is that of one step's observation or action."""
    if (size := math.prod(shape)) > MAX_ELEMENTS:
        raise InputError(
            f"{name} has {size:,} numbers for each step, past the limit of {MAX_ELEMENTS:,}. For "
            "images, give an encoder's features in their place."
        )
