"""A load that checks its result at every step, so that a fault at any moment would show."""

from gpu_loads.shapes import OnDriver
from gpuwarden.bench.loads.driver import NS_PER_MS

# accumulate(cell, value, nanoseconds) takes that long, and sets *cell = *cell * 31 + value. A lost,
# repeated or overtaken launch changes every later result. The simulator knows it by name.
PTX = """
.version 4.0
.target sm_50
.address_size 64

.visible .entry accumulate(.param .u64 cell, .param .u64 value, .param .u64 nanoseconds)
{
    .reg .pred %p;
    .reg .u64 %cell, %value, %sum, %until, %now;

    ld.param.u64 %cell, [cell];
    ld.param.u64 %value, [value];
    ld.param.u64 %until, [nanoseconds];
    ld.global.u64 %sum, [%cell];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
AGAIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %p, %now, %until;
    @%p bra AGAIN;
    mad.lo.u64 %sum, %sum, 31, %value;
    st.global.u64 [%cell], %sum;
    ret;
}
"""
CELL_BYTES = 8


class Ordered(OnDriver):
    unit = "kernel ms"
    kernels, kernel_ns = 16, 500_000

    def __init__(self, settings):
        super().__init__(settings)
        self._kernel = self.cuda.kernel("accumulate", PTX)
        self._cell, self._values, self._expected = self.cuda.allocate(CELL_BYTES), 0, 0
        self.cuda.write(self._cell, bytes(CELL_BYTES))
        self.cuda.synchronize()
        self.begin()
        self.step()

    def begin(self):
        self._right = self._wrong = 0

    def step(self):
        for _ in range(self.kernels):
            self._values += 1
            arguments = self._cell, self._values, self.kernel_ns
            self.cuda.launch(self._kernel, *arguments, stream=self.stream, threads=1)
            self._expected = (self._expected * 31 + self._values) % 256**CELL_BYTES
        self.cuda.synchronize_stream(self.stream)
        found = int.from_bytes(self.cuda.read(self._cell, CELL_BYTES), "little")
        self._right += found == self._expected
        self._wrong += found != self._expected
        self._expected = found  # Or one fault would count against every later case.
        return self.kernels * self.kernel_ns / NS_PER_MS

    def was_always_right(self):
        return self._right > 0 and not self._wrong
