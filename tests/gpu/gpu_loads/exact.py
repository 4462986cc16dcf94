"""What the frameworks' loads share. Their sums are whole, so no choice of kernel alters them."""

import hashlib

from gpuwarden.bench.loads.loops import ClosedLoop

# 256 MiB of 32-bit cells, far more than the cache. Loads bound by memory do not reach the power
# limit, which would slow them alone and so flatter a share.
SIDE = 8192
CELLS = SIDE * SIDE
MULTIPLIER, INCREMENT, MASK = 77, 75, 0xFFFF
SAMPLE_STRIDE = 4099
FOLDS = 16
DIGEST_STEPS = 3


class ExactLoad(ClosedLoop):
    """A subclass has a `version`, `reset()`, `output()`, and `work()`, which takes about 10 ms."""

    def __init__(self, settings):
        super().__init__(settings)
        self.settings = settings
        self.set_up()
        self.facts |= {"version": self.version, "digest": self.digest(), "proofs": self.proofs()}

    def set_up(self):
        pass

    def proofs(self):
        """Whether the features that the load stands for were really used."""
        return {}

    def step(self):
        self.work()
        return 1

    def digest(self):
        self.reset()
        return self.carry_on(DIGEST_STEPS)

    def carry_on(self, steps):
        """The digest after so many more steps."""
        for _ in range(steps):
            self.work()
        return hashlib.sha256(repr(self.output()).encode()).hexdigest()[:16]


def stir(values):
    """Three element-wise kernels. A lost or repeated one changes every cell."""
    values *= MULTIPLIER
    values += INCREMENT
    values &= MASK


def fold(table, vector):
    """A chain that no compiler can fuse, since each link needs the whole of the one before."""
    for _ in range(FOLDS):
        vector = (((table * vector) >> 7) & 0xFF).sum(1, dtype=table.dtype) & 0x3FFF
    return vector
