"""What to say about JSON that cannot be read."""

import json

from offpolicy.formats.limits import MAX_NESTING

# Malformed JSON, bad UTF-8 and wrong types are all ValueErrors, in msgspec as in json.
JSON_ERRORS = (ValueError, RecursionError)


def json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"lists and objects are nested past the limit of {MAX_NESTING} levels."
    if isinstance(error, UnicodeDecodeError):
        return "this is not UTF-8. Save the file as UTF-8."
    if isinstance(error, json.JSONDecodeError):
        return f"this is not valid JSON ({error.msg}, at character {error.colno})."
    return f"this cannot be read ({error})."
