"""Codes that come twice within a run of rows."""

from offpolicy.kernels.compiled import kernel
from offpolicy.support.arrays import Ints


@kernel
def find_repeats(codes: Ints, starts: Ints, last_row: Ints, earlier: Ints, later: Ints) -> int:
    """Pair each row with the one before it in its run that has its code; give the pairs' count.

    `last_row` has -1 for each code. The search ends when `later` is full.
    """
    found = 0
    for run in range(len(starts) - 1):
        first = starts[run]
        for row in range(first, starts[run + 1]):
            code = codes[row]
            if last_row[code] >= first:
                earlier[found], later[found] = last_row[code], row
                found += 1
                if found == len(later):
                    return found
            last_row[code] = row
    return found
