"""Whole jobs as text and pages, and what collectors send."""
