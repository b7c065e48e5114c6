"""Policies that fill a request's slots: from candidates' scores, or from a row for each slot."""
