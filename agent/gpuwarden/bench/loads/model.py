"""A server whose weights take a set part of the card, so that several do not fit together."""

from collections.abc import Iterator

from gpuwarden.bench.loads.driver import open_device
from gpuwarden.bench.loads.loops import Server, Settings
from gpuwarden.bench.loads.neighbours import PTX, THREADS, blocks_to_fill
from gpuwarden.text import MIB


class Model(Server):
    """A token reads and writes half of the weights: the traffic of a model that reads them all."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._cuda, _, self._stream = open_device()
        self._sweep = self._cuda.kernel("sweep", PTX.read_text())
        self._blocks = blocks_to_fill(self._cuda)
        mib = self._cuda.memory_info()[1] * settings["memory_percent"] // 100 // MIB
        self._half, self._weights = mib * MIB // 2, self._cuda.allocate(mib * MIB)
        self.facts["weights_mib"] = mib
        list(self.answer())  # Managed memory has no pages until it is touched.

    def answer(self) -> Iterator[None]:
        for token in range(self.tokens):
            self._cuda.launch(
                self._sweep,
                self._weights + token % 2 * self._half,
                self._half,
                stream=self._stream,
                blocks=self._blocks,
                threads=THREADS,
            )
            self._cuda.synchronize_stream(self._stream)
            yield
