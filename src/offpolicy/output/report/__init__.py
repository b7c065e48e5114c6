"""One self-contained HTML file, for a reader who did not run the evaluation."""

from offpolicy.output.report.page import write_report

__all__ = ["write_report"]
