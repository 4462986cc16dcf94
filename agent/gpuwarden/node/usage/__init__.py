"""Keeps the record of who used what."""
