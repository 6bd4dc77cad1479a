"""Finds the usual mistakes in an environment, without a GPU; see docs/checking.md."""

from warpenv.check.backends import Mismatch, compare_backends
from warpenv.check.findings import CheckError, Finding, Report
from warpenv.check.runner import check, examine

__all__ = ["CheckError", "Finding", "Mismatch", "Report", "check", "compare_backends", "examine"]
