"""What a timed graph costs beside its calls: its own launch, and the spacers between them."""

from typing import NamedTuple, Self

SPACER_COUNTS = 4, 68


class Overheads(NamedTuple):
    graph: float
    spacer: float

    @classmethod
    def of(cls, few: float, many: float) -> Self:
        """From the times of graphs that hold only spacers, as many as `SPACER_COUNTS` says."""
        spacer = (many - few) / (SPACER_COUNTS[1] - SPACER_COUNTS[0])
        return cls(few - SPACER_COUNTS[0] * spacer, spacer)

    def one_call(self, graph_time: float, calls: int, is_spaced: bool) -> float:
        return (graph_time - self.graph) / calls - is_spaced * self.spacer
