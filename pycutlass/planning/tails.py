"""How a balanced kernel shares out its last wave: see ptx/schedule/persistent.cuh."""

from typing import NamedTuple

from pycutlass.model.view import ceil_div

# What a tail's sums take, in the time that the ring takes for one stage.
_SEND_STAGES = 4
_TRAVEL_STAGES = 2
_RECEIVE_STAGES = 2
_MOST_PER_TILE = 5


class Tails(NamedTuple):
    """Lengths count stages of the ring, and a tile is a whole cluster's."""

    tiles: int  # in the last wave
    helpers: int
    per_tile: int
    rounds: int  # the most tails that one helper sums
    length: int
    head: int  # what is left to a tile's own cluster
    earlier_waves: int

    @property
    def total(self) -> int:
        return self.tiles * self.per_tile

    @property
    def last_wave_stages(self) -> int:
        return self.head + self.per_tile * _RECEIVE_STAGES

    @property
    def waves(self) -> float:
        return self.earlier_waves + self.head / (self.head + self.per_tile * self.length)

    @property
    def saving(self) -> float:
        return 1 - self.waves / (self.earlier_waves + 1)


def share_tails(items: int, places: int, stages: int) -> Tails | None:
    """The longest tails that the helpers finish in time, or None if they can finish none."""
    earlier_waves, tiles = divmod(items, places)
    helpers = places - tiles
    options = []
    for per_tile in range(1, _MOST_PER_TILE + 1) if tiles else ():
        rounds = ceil_div(tiles * per_tile, helpers)
        length = (stages - rounds * _SEND_STAGES - _TRAVEL_STAGES) // (rounds + per_tile)
        if length > 0:
            head = stages - per_tile * length
            options.append(Tails(tiles, helpers, per_tile, rounds, length, head, earlier_waves))
    return min(options, key=lambda tails: tails.last_wave_stages, default=None)
