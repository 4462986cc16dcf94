"""What the benchmark runs as tenants. Each is a script that imports nothing of gpuwarden.

They take commands as lines on stdin and append JSON lines to a report file. Stdout would not do:
a peer's preloaded library may print there.
"""
