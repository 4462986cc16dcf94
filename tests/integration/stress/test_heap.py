"""The ways in which the agent keeps its heaps from growing."""

import subprocess
import sys
from pathlib import Path

ARENA = 64 << 20  # What glibc reserves for each but the first, at a multiple of its size.
# In a new Python, where nothing else uses the heap.
TIDIES = """
import asyncio, ctypes, gc, mmap, sys
from gpuwarden.host import heap

libc, SIZE = ctypes.CDLL(None), 16 * mmap.PAGESIZE
libc.malloc.restype = ctypes.c_void_p

def is_resident(block):
    middle, answer = (block + SIZE // 2) & -mmap.PAGESIZE, ctypes.c_ubyte()
    libc.mincore(ctypes.c_void_p(middle), 1, ctypes.byref(answer))
    return answer.value & 1

async def main():
    blocks = [ctypes.memset(libc.malloc(SIZE), 1, SIZE) for _ in range(40)]
    for block in (freed := blocks[::2]):
        libc.free(ctypes.c_void_p(block))
    [tuple(range(n, n + 9)) for n in range(2000)]
    before = sum(map(is_resident, freed)), sys.getallocatedblocks()
    tidying = asyncio.create_task(heap.keep_tidy())
    for _ in range(3):
        await asyncio.sleep(0)
    print(before[0], sum(map(is_resident, freed)), before[1] - sys.getallocatedblocks())

heap.TIDY_INTERVAL = 0
gc.collect()
gc.disable()
asyncio.run(main())
"""


def test_the_agents_threads_share_one_arena(rig):
    rig.start_agent(afresh=True)
    maps = [line.split() for line in Path(f"/proc/{rig.agent.pid}/maps").read_text().splitlines()]
    reserved = [[int(at, 16) for at in row[0].split("-")] for row in maps if row[1] == "---p"]
    assert not [end for start, end in reserved if end % ARENA == 0 and end - start > ARENA / 2]


def test_holes_in_the_heap_and_spare_tuples_are_given_back():
    said = subprocess.check_output([sys.executable, "-c", TIDIES], env={}, text=True)
    holes_before, holes_after, objects_freed = map(int, said.split())
    assert holes_after < 10 < holes_before
    assert objects_freed > 1500


def test_the_parts_of_paths_are_kept_out_of_the_table_of_interned_strings():
    code = """
from pathlib import Path
from gpuwarden.host import heap
heap.stop_interning()
one, other = (Path(f"/proc/{pid}/fd").parts[2] for pid in (4242, 4242))
assert one == other == "4242" and one is not other"""
    subprocess.run([sys.executable, "-c", code], env={}, check=True)
