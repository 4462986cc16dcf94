"""The decoder as a load: CUDA graphs for the prompt and for a token, and a wait after each."""

from collections.abc import Callable, Iterator

import torch

from gpuwarden.bench.acceptance.tenant.decoder import WIDTH, Decoder
from gpuwarden.bench.acceptance.tenant.loops import ClosedLoop, Server, Settings

SEQUENCE_TOKENS = 64


def captured(step: Callable[[], None]) -> Callable[[], None]:
    # cuBLAS must set itself up before capture, which forbids that.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


class Generator:
    def __init__(self, settings: Settings, tokens: int) -> None:
        torch.manual_seed(0)
        device = settings.get("device", "cuda")
        self._tokens = tokens
        self._model = model = Decoder(settings["layers"], settings["prompt_tokens"], tokens, device)
        self._prefill: Callable[[], None] = model.prefill
        self._decode: Callable[[], None] = model.decode
        if device == "cuda":
            self._prefill, self._decode = captured(model.prefill), captured(model.decode)
        self.facts = {"width": WIDTH, "parameters": model.parameters()}
        for _ in zip(range(2), self.sequence(), strict=False):  # A graph's first replay is slow.
            pass

    def sequence(self) -> Iterator[None]:
        for index in range(self._tokens):
            (self._decode if index else self._prefill)()
            self._model.token.item()  # As a server that streams must, which waits for the GPU.
            yield


class Decoding(ClosedLoop):
    unit = "tokens"

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._generator = Generator(settings, SEQUENCE_TOKENS)
        self.facts |= self._generator.facts | {"tokens": SEQUENCE_TOKENS}

    def begin(self) -> None:
        self._tokens = self._endless()

    def step(self) -> float:
        next(self._tokens)
        return 1

    def _endless(self) -> Iterator[None]:
        while True:
            yield from self._generator.sequence()


class Inference(Server):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._generator = Generator(settings, self.tokens)
        self.facts |= self._generator.facts

    def answer(self) -> Iterator[None]:
        return self._generator.sequence()
