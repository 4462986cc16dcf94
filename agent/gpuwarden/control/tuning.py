"""The controller's settings."""

from gpuwarden.model.record import record


@record
class Gains:
    kp: float
    ki: float
    kd: float = 0.0


@record
class Tuning:
    # A trim acts at once and is seen two samples later, so each loop is mostly integral, and closes
    # in about a second. Faster ones swing.
    gate: Gains = Gains(kp=0.05, ki=1.0)
    pause: Gains = Gains(kp=0.2, ki=1.5)
