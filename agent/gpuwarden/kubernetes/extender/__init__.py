"""A scheduler extender, which keeps a pod from any node where no card has room for it."""
