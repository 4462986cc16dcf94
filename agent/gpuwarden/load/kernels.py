"""The kernels, as PTX that any driver can compile. The simulator knows them by name."""

# spin(nanoseconds) keeps the GPU busy for that long. The timer runs on while a kernel is preempted,
# so it adds up the steps between readings, and drops any step too long to be its own running time.
PTX = """
.version 4.0
.target sm_50
.address_size 64

.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .pred %p;
    .reg .u64 %wanted, %spent, %before, %now, %step;

    ld.param.u64 %wanted, [nanoseconds];
    mov.u64 %spent, 0;
    mov.u64 %before, %globaltimer;
AGAIN:
    mov.u64 %now, %globaltimer;
    sub.u64 %step, %now, %before;
    mov.u64 %before, %now;
    setp.lt.u64 %p, %step, 50000;
    @%p add.u64 %spent, %spent, %step;
    setp.lt.u64 %p, %spent, %wanted;
    @%p bra AGAIN;
    ret;
}
"""
