"""The parts of PyTorch that reach the driver by ways of their own."""

import multiprocessing

import torch

from gpu_loads.exact import CELLS, MASK, SAMPLE_STRIDE, SIDE, ExactLoad, fold, stir

torch.set_grad_enabled(False)


class Stirring(ExactLoad):
    """Element-wise kernels, and once a step whatever a subclass is about."""

    version = torch.__version__
    stirs = 25

    def set_up(self):
        self.values = torch.empty(CELLS, dtype=torch.int32, device="cuda")

    def reset(self):
        torch.arange(CELLS, out=self.values)
        self.values &= MASK

    def work(self):
        for _ in range(self.stirs):
            stir(self.values)
        self.contribute()  # Last, so that its host work is hidden behind the queue.
        torch.cuda.current_stream().synchronize()

    def output(self):
        return list(self.values[:SIDE].tolist() + self.values[::SAMPLE_STRIDE].tolist())


class Eager(Stirring):
    side = 512

    def contribute(self):
        corner = self.values[: self.side**2].view(self.side, self.side)
        small = (corner % 7).float()  # Exact in any order of summation, and in TF32.
        corner += (small @ small).int()


def make_batch(indices):
    return (torch.arange(SIDE, dtype=torch.int32) * (sum(indices) % 251 + 1)) & MASK


class Loader(Stirring):
    """Its workers are forked after CUDA has started, as they are in most training jobs."""

    workers = 2

    def set_up(self):
        super().set_up()
        self.loader = torch.utils.data.DataLoader(
            range(1 << 30),
            batch_size=4,
            collate_fn=make_batch,
            num_workers=self.workers,
            multiprocessing_context="fork",
            persistent_workers=True,
            pin_memory=True,
        )

    def reset(self):
        super().reset()
        self.batches = iter(self.loader)

    def contribute(self):
        self.values[:SIDE].add_(next(self.batches).to("cuda", non_blocking=True))

    def proofs(self):
        return {"workers alive": len(multiprocessing.active_children()) == self.workers}


class Nccl(Stirring):
    def set_up(self):
        super().set_up()
        distributed = torch.distributed
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
        self.version = ".".join(map(str, torch.cuda.nccl.version()))

    def contribute(self):
        part = self.values[:SIDE].float()
        # With one rank a sum is skipped, but an average still launches a kernel.
        torch.distributed.all_reduce(part, torch.distributed.ReduceOp.AVG)
        self.values[:SIDE].add_(part.int())


class Temporaries(Stirring):
    """Allocates and frees on two streams, by whichever allocator it was given."""

    def set_up(self):
        super().set_up()
        self.side = torch.cuda.Stream()

    def reset(self):
        super().reset()
        self.steps = 0

    def contribute(self):
        self.steps += 1
        part, main = self.values[: (1 + self.steps % 7) << 21], torch.cuda.current_stream()
        self.side.wait_stream(main)
        with torch.cuda.stream(self.side):
            halved = part >> 1
        main.wait_stream(self.side)
        halved.record_stream(main)
        part.bitwise_xor_(halved + self.steps)
        if self.steps % 50 == 0:
            torch.cuda.empty_cache()

    def proofs(self):
        backend = torch.cuda.get_allocator_backend()
        if backend == "native" and any(it["is_expandable"] for it in torch.cuda.memory_snapshot()):
            backend = "expandable"
        return {"the allocator meant": backend == self.settings["allocator"]}


class Graphed(Stirring):
    """Replays one graph, with kernels and copies in it."""

    stirs = 20

    def set_up(self):
        super().set_up()
        self.graph = torch.cuda.CUDAGraph()
        self.shift()  # Loads the kernels.
        with torch.cuda.graph(self.graph):
            self.shift()

    def shift(self):
        first = self.values[: CELLS // 2].clone()
        stir(first)
        self.values[CELLS // 2 :].copy_(first)

    def contribute(self):
        self.graph.replay()


def stir_to_order(pipe):
    shared = pipe.recv()
    while pipe.recv():
        stir(shared)
        torch.cuda.synchronize()
        pipe.send(True)


class Shared(Stirring):
    """Another process works on one of its tensors, by CUDA IPC."""

    def set_up(self):
        super().set_up()
        self.shared = torch.zeros(1 << 22, dtype=torch.int32, device="cuda")
        spawning = torch.multiprocessing.get_context("spawn")
        self.pipe, theirs = spawning.Pipe()
        spawning.Process(target=stir_to_order, args=(theirs,), daemon=True).start()
        theirs.close()  # so that its death is an error here
        self.pipe.send(self.shared)

    def reset(self):
        super().reset()
        self.shared.zero_()
        torch.cuda.synchronize()

    def contribute(self):
        self.pipe.send(True)
        self.pipe.recv()
        self.values[:SIDE].add_(self.shared[-SIDE:])

    def proofs(self):
        return {"the other's work shows": bool(self.shared.any())}


class Compiled(ExactLoad):
    version = torch.__version__
    calls = 10

    def set_up(self):
        cells = torch.arange(CELLS, dtype=torch.int32, device="cuda")
        self.table = (cells % 65521).view(SIDE, SIDE)
        torch._dynamo.mark_static_address(self.table)  # Or each replay would copy it first.
        self.fold = torch.compile(fold, mode="reduce-overhead", fullgraph=True)

    def reset(self):
        self.vector = torch.arange(SIDE, dtype=torch.int32, device="cuda")

    def work(self):
        for _ in range(self.calls):
            torch.compiler.cudagraph_mark_step_begin()
            self.vector = self.fold(self.table, self.vector) + 1  # Out of the graph's own memory.
        torch.cuda.current_stream().synchronize()

    def output(self):
        return list(self.vector.tolist())

    def proofs(self):
        """The compiler falls back to plain launches without an error, so count the replays."""
        replay, replayed = torch.cuda.CUDAGraph.replay, []

        def counting(graph):
            replayed.append(graph)
            replay(graph)

        torch.cuda.CUDAGraph.replay = counting
        self.work()
        torch.cuda.CUDAGraph.replay = replay
        return {"replays CUDA graphs": len(replayed) >= self.calls}
