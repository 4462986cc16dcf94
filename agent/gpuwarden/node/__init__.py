"""The running node: a loop for each GPU, and the state that the API shows and changes."""
