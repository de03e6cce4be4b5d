"""Launches that are packed once. A call writes its own addresses and numbers, and queues them."""

import struct
from array import array
from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any

from pycutlass.model.errors import ArgumentValueError
from pycutlass.runtime.driver import Launch, Queue
from pycutlass.runtime.launcher import Packed

Words = tuple[Any, ...]  # a call's addresses and numbers
Place = tuple[int, int]  # a slot's word, by its index, and an offset in bytes from it
Placed = tuple[Packed, Mapping[str, Place]]

_WORD_BYTES = 8


class _Copy:
    """The parameter blocks, end to end, as the last call left them."""

    __slots__ = ("address", "memory", "queues", "stream", "words")

    def __init__(self, memory: "array[int]") -> None:
        # A view's items are quicker to set than an array's.
        self.memory, self.address = memoryview(memory), memory.buffer_info()[0]
        self.words: Words | None = None
        self.stream = -1
        self.queues: list[Queue] = []


class Replay:
    """Every call of every operation ends here. Its cost does not depend on what was seen before."""

    __slots__ = ("_addresses", "_idle", "_launches", "_memory", "_numbers", "scratch_bytes")

    def __init__(self, launches: Iterable[Placed], scratch_bytes: int = 0) -> None:
        self.scratch_bytes = scratch_bytes
        self._memory = memory = array("q")
        self._launches: list[tuple[Launch, int]] = []
        self._addresses: list[tuple[int, int, int]] = []
        self._numbers: list[tuple[int, dict[str, int], struct.Struct]] = []
        for packed, places in launches:
            start = len(memory) * _WORD_BYTES
            memory.frombytes(bytes(packed.block))
            self._launches.append((packed.launch, start))
            for position, slot, offset in packed.addresses:
                word, base = places[slot]
                self._addresses.append(((start + position) // _WORD_BYTES, word, base + offset))
            for position, slots, form in packed.numbers:
                self._numbers.append((start + position, {s: places[s][0] for s in slots}, form))
        self._idle = [_Copy(memory)]

    def queue(
        self, words: Words, stream: int, accepts: Callable[[Words], bool] | None = None
    ) -> bool:
        """Returns False, having queued nothing, if `accepts` turns down words that are new."""
        # Each thread that is here at once has a copy to itself, and none waits for a lock.
        idle = self._idle
        try:
            copy = idle.pop()
        except IndexError:
            copy = _Copy(self._memory[:])
        if words != copy.words:
            if accepts is not None and not accepts(words):
                idle.append(copy)
                return False
            memory = copy.memory
            for index, word, offset in self._addresses:
                memory[index] = words[word] + offset
            if self._numbers:
                self._write_numbers(memory, words)
            copy.words = words
        if stream != copy.stream:
            base = copy.address
            copy.queues = [launch.fixed(base + start, stream) for launch, start in self._launches]
            copy.stream = stream
        for queue in copy.queues:
            if status := queue():
                raise self._launches[0][0].error_for(status)
        idle.append(copy)
        return True

    def _write_numbers(self, memory: memoryview, words: Words) -> None:
        for position, factors, form in self._numbers:
            try:
                form.pack_into(memory, position, prod([words[word] for word in factors.values()]))
            except (struct.error, OverflowError):
                raise ArgumentValueError(
                    f"{' times '.join(factors)} is too large: it must fit in 64 bits"
                ) from None
