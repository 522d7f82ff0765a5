"""Builds the manual, with a reference that is generated from the docstrings, as a searchable site."""
