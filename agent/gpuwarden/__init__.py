"""A node agent that holds tenants to their share of an NVIDIA GPU."""

__version__ = "0.2.0"
