"""What llama.py has, from the driver's calls alone, so that it runs on the simulator too."""

import hashlib
import random
import time
from ctypes import byref, c_uint64
from functools import partial

from gpu_loads import swapping
from gpu_loads.exact import ExactLoad
from gpuwarden.load.cuda import Cuda
from gpuwarden.text import MIB

PIECES, PIECE, MARK = 8, 16 * MIB, 64
STEP_NS = 5_000_000
# Of cuPointerGetAttribute: all that are the same from run to run, or by a known amount.
CONTEXT, ADDRESSES, OTHERS = 1, (3, 11), (2, 8, 9, 10, 12, 13, 14, 17)


class Model:
    def __init__(self, seed):
        self.cuda = Cuda()
        self.context = self.cuda.use_device()
        self.spin = self.cuda.kernel()
        self.pieces = [self.cuda.allocate(PIECE) for _ in range(PIECES)]
        self.reseed(seed)

    def reseed(self, seed):
        chance = random.Random(seed)
        for piece in self.pieces:
            self.cuda.write(piece, chance.randbytes(MARK))

    def answer(self, prompt):
        self.cuda.launch(self.spin, STEP_NS)
        marks = [self.cuda.read(piece, MARK) for piece in self.pieces]
        return hashlib.sha256(repr((prompt, marks)).encode()).hexdigest()[:16]

    def touch(self):
        self.cuda.read(self.pieces[0], 1)

    def reload(self, scratch):
        began = time.monotonic()
        self.reseed(0)
        self.answer(0)
        return time.monotonic() - began


class Student(Model):
    def learn(self, step):
        digest = self.answer(step)
        self.cuda.write(self.pieces[step % PIECES], digest.encode())
        return int(digest[:8], 16)

    def grow(self, mib):
        self.cuda.allocate(mib * MIB)


class Pointers(ExactLoad):
    """Its output has the driver's answers about a pointer, which the shim corrects by hand."""

    version = "driver"

    def set_up(self):
        self.student = Student(0)

    def reset(self):
        self.student.reseed(0)
        self.steps = 0

    def work(self):
        self.student.learn(self.steps)
        self.steps += 1

    def output(self):
        return self.student.answer(0), self.answers()

    def answers(self):
        student, found = self.student, {}
        start = student.pieces[0]
        less = {CONTEXT: student.context} | dict.fromkeys(ADDRESSES, start)
        for attribute in (CONTEXT, *ADDRESSES, *OTHERS):
            value, ask = c_uint64(), student.cuda.library.cuPointerGetAttribute
            error = ask(byref(value), attribute, c_uint64(start + 3 * MIB))
            found[attribute] = f"error {error}" if error else value.value - less.get(attribute, 0)
        return found


Chat = partial(swapping.Chat, Model)
Answering = partial(swapping.Answering, Model)
Learning = partial(swapping.Learning, Student)
