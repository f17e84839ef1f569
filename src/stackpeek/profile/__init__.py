"""Profiles and traces: many stacks, taken while the processes run."""
