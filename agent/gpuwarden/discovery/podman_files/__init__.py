"""A rootless container's settings, from the database of its user's Podman.

The agent is root, and the files are the user's. So it runs nothing, takes no lock, gives them to no
C library, and reads only a bounded part of a plain file that the user owns.
"""
