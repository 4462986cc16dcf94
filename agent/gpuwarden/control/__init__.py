"""Decisions, as pure functions: no clock, I/O or logging, and no imports from the rest."""
