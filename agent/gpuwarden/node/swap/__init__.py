"""Hands out the memory of cards whose tenants have swap or a memory_request."""
