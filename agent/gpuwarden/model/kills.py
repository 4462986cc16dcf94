"""The kinds of event with which the agent ends a process.

Apart from event.py, whose imports are too slow for `gpuwarden run`.
"""

KILLS = ("memory_kill", "memory_term", "idle_term")
