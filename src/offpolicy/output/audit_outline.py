"""An audit as sentences, for the terminal, the notebook and the report."""

from collections.abc import Iterator

from offpolicy.diagnostics.verdict import Verdict
from offpolicy.evaluation.audit import Audit
from offpolicy.printing.outline import Grid, Item, Line, asides
from offpolicy.printing.words import columns_line, log_size
from offpolicy.support.errors import counted


def headline(result: Audit) -> str:
    if not result.passed:
        return f"The log did not pass: {counted(len(result.findings), 'finding')}"
    if not _counts_were_tested(result):
        return "The log passed, but its probabilities could not be tested"
    return "The log passed"


def tone(result: Audit) -> Verdict:
    """The verdict whose color it takes."""
    if not result.passed:
        return "unreliable"
    return "reliable" if _counts_were_tested(result) else "uncertain"


def how_read(result: Audit) -> list[str]:
    size = []
    if result.episodes is not None and result.steps is not None:
        size = [f"{log_size(result.columns, result.episodes, result.steps)}."]
    return [*result.notes, *size, columns_line(result.columns, result.unused_columns, "")]


def of_audit(result: Audit) -> Iterator[list[Item]]:
    findings = [Line(finding, "reason") for finding in result.findings]
    yield [Line(f"{headline(result)}.", tone(result)), *findings]
    run = [each for each in result.checks if each.outcome != "not tested"]
    yield [Grid(("check", "outcome"), [(each.name, each.outcome) for each in run])]
    skipped: dict[str, list[str]] = {}
    for each in result.checks:
        if each not in run:
            skipped.setdefault(each.detail, []).append(each.name)
    yield asides(*(f"Not tested: {', '.join(names)}. {why}" for why, names in skipped.items()))
    yield asides(*how_read(result))


def _counts_were_tested(result: Audit) -> bool:
    tested = {each.name for each in result.checks if each.outcome != "not tested"}
    return bool(tested & {"actions", "calibration", "candidates"})
