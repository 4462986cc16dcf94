"""The memory in which all shims of one person count together. Any of them can write anything."""

import os

from gpuwarden.enforce import contract
from gpuwarden.enforce.pages import shared_memory
from gpuwarden.host.procfs import Process
from gpuwarden.model.sample import MOST_BYTES


class Ledger:
    def __init__(self) -> None:
        self.descriptor, memory = shared_memory(contract.LEDGER_NAME, contract.Ledger)
        self._page = contract.Ledger.from_buffer(memory)
        self._accounts, self._used = self._page.accounts, 0

    def open_slot(self, number: int, _process: Process) -> None:
        for gpu in range(contract.MAX_GPUS):
            self.clear_slot(gpu, number)
        self._used = self._page.accounts_used = max(self._used, number + 1)

    def leave_slot(self, _process: Process) -> None:
        """An account names no process."""

    def clear_slot(self, gpu: int, number: int) -> None:
        self._accounts[gpu][number] = contract.Account()

    def is_posted(self, gpu: int, number: int) -> bool:
        return bool(self._accounts[gpu][number].tenant)

    def correct(self, gpu: int, number: int, overhead: tuple[int, int, bool], granted: int) -> None:
        """The overhead's size goes first, since its reading ends the shim's own guess."""
        account = self._accounts[gpu][number]
        account.granted = granted
        account.overhead.bytes, account.overhead.reading, account.overhead.off_card = overhead

    def set_unposted(self, gpu: int, size: int) -> None:
        self._page.unposted[gpu] = min(size, MOST_BYTES)

    def end_reading(self, gpu: int) -> None:
        self._page.is_read[gpu] = True

    def close(self) -> None:
        del self._page, self._accounts  # A mapping goes with the last view of it.
        os.close(self.descriptor)
