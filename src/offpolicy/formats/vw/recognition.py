"""Telling Vowpal Wabbit's formats from other text, and from each other."""

import re

_JSON_KEY = re.compile(
    rb'"(_label(_cost|_Cost|_ca|Index)|_multi|_outcomes|_slots|RewardValue|_skipLearn)"\s*:'
    rb'|"_label"\s*:\s*(\{|"\d+:)'
)
# What stands before the first '|' of an example, and in no table's header.
_OPENING = re.compile(
    rb"\s*(shared\s*$|shared( +[^\s|]+)?\s*\||(ccb|slates|ca) .*\||[-\d][^\s|,;]*( [^|,;]*)?\|)"
)
_SLOTS = re.compile(rb"(ccb|slates)\s+(shared|action|slot)(\s|\||$)")
_LABEL = re.compile(rb"(?:^|\s)(\d+):[^\s:|]+:")


def is_json_log(head: bytes) -> bool:
    return bool(_JSON_KEY.search(head))


def text_format(head: bytes) -> str | None:
    """The format's name for the start of a file in VW's text format, else None."""
    first = head.lstrip().partition(b"\n")[0]
    if slots := _SLOTS.match(first):
        return f"vw-{slots[1].decode()}"
    if not (first.startswith(b"|") or _OPENING.match(first)):
        return None
    paragraphs = [
        [line.partition(b"|")[0] for line in paragraph.splitlines()]
        for paragraph in re.split(rb"\n\s*\n", head.lstrip())
    ]
    labels = [[match[1] for match in map(_LABEL.search, lines) if match] for lines in paragraphs]
    if any(b"0" in actions for actions in labels) or re.search(rb"(?m)^[ \t]*shared\b", head):
        return "vw-cb-adf"
    if first.startswith(b"|") and not any(labels):
        return None
    # In --cb data a blank line means nothing, and few lines lack a label.
    events = sum(
        len(found) == 1 < len(lines) for found, lines in zip(labels, paragraphs, strict=True)
    )
    return "vw-cb-adf" if len(paragraphs) > 1 and 2 * events > sum(map(bool, labels)) else "vw-cb"
