"""Who has each card's memory, and what moves to the host. `step.step` is the way in."""
