"""A node agent that holds tenants to their share of an NVIDIA GPU."""
