"""Comparing detectors against known truth."""
