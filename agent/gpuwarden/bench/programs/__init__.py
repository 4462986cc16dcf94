"""What the benchmark runs as tenants. They use nothing of gpuwarden outside this folder.

They take commands as lines on stdin and append JSON lines to a report file. Stdout would not do:
a peer's preloaded library may print there.
"""
