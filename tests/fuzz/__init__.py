"""Fuzz targets, one module each. `python tests/fuzz` runs them under atheris.

A target is a context manager that takes a scratch folder and gives its seeds and a function of one input. The function
returns for any bytes at all: whatever it raises is a finding.
"""

TARGETS = ("invitation", "signatures", "envelope", "items", "records", "feeds", "state", "postings", "answers")
TARGETS += ("blocks", "transfers", "uploads", "supervision")
