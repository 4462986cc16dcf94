"""Starts runs on cards that fit them, and queues those that must wait."""
