"""Whole numbers as codes: made dense, looked up, or hashed to seeded groups."""

import numpy as np

from offpolicy.kernels.compiled import kernel
from offpolicy.support.arrays import Array, Floats, Ints, frozen

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# With fewer, keys collide more often; with more, the table leaves the cache sooner.
_SLOTS_PER_KEY = 4


def dense_codes(keys: Array, size: int | None = None) -> tuple[Ints, Ints]:
    """(codes, distinct), where distinct[codes] equals keys. `size` bounds keys, if known."""
    if size is not None and size <= max(len(keys), 4096):
        present = np.zeros(size, np.bool_)
        present[keys] = True
        return (np.cumsum(present) - 1)[keys], np.flatnonzero(present)
    keys = frozen(keys, np.int64)
    codes, distinct = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    done, found, bits = 0, 0, 12
    # The table starts small enough for the cache, and grows only if the keys are many.
    while done < len(keys):
        slots = np.zeros(1 << bits, np.uint32)
        done, found = _number(keys, done, found, slots, bits, codes, distinct)
        bits = min(bits + 3, (_SLOTS_PER_KEY * len(keys)).bit_length())
    return codes, distinct[:found].copy()


@kernel
def _number(
    keys: Ints, done: int, found: int, slots: Array, bits: int, codes: Ints, distinct: Ints
) -> tuple[int, int]:
    """Enter the keys found so far into `slots`, then go on numbering until it is too full.

    A slot holds a key's code plus 1, or 0 while it is free.
    """
    mask, known = np.uint64(len(slots) - 1), found
    for row in range(done - known, len(keys)):
        key = keys[np.uint64(row)] if row >= done else distinct[row - done + known]
        mixed = np.uint64(key) * _GOLDEN
        slot = ((mixed ^ (mixed >> np.uint64(32))) * _GOLDEN) >> np.uint64(64 - bits)
        while slots[slot] and distinct[np.uint64(slots[slot] - 1)] != key:
            slot = (slot + np.uint64(1)) & mask
        if row < done:
            slots[slot] = row - done + known + 1
            continue
        if not slots[slot]:
            if _SLOTS_PER_KEY * found >= len(slots):
                return row, found
            distinct[found] = key
            found += 1
            slots[slot] = found
        codes[np.uint64(row)] = slots[slot] - 1
    return len(keys), found


@kernel
def take_pairs(states: Ints, actions: Ints, table: Floats, found: Floats) -> None:
    for row in range(len(found)):
        found[row] = table[np.uint64(states[row]), np.uint64(actions[row])]


def hashed_groups(keys: Array, seed: int, groups: int) -> Ints:
    """A group for each key that looks random and depends on nothing but the key and the seed."""
    found = np.empty(len(keys), np.int64)
    offset = np.uint64((seed + 1) * 0xD1342543DE82EF95 % (1 << 64))
    _hash(frozen(keys, np.int64), offset, np.uint64(groups), found)
    return found


@kernel
def _hash(keys: Ints, offset: np.uint64, groups: np.uint64, found: Ints) -> None:
    """By the finalizer of SplitMix64."""
    for place in range(len(keys)):
        mixed = np.uint64(keys[place]) * _GOLDEN + offset
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        found[place] = ((mixed >> np.uint64(32)) * groups) >> np.uint64(32)
