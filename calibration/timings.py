"""The recorded timings: a card's description, and then one line for each piece of work."""

import gzip
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from calibration.workloads import Work
from pycutlass.model.device import DeviceInfo

RECORDED = Path(__file__).with_name("h200.jsonl.gz")
RECORDED_ANY = Path(__file__).with_name("h200-any.jsonl.gz")  # work of any type and shape
RECORDED_FEW_ROWS = Path(__file__).with_name("h100-few-rows.jsonl.gz")  # with narrow weights
RECORDED_SURVEY = Path(__file__).with_name("h200-survey.jsonl.gz")  # beside PyTorch
PYTORCH = "pytorch"  # in a survey, its time stands among the kernels'


class Timings(NamedTuple):
    work: Work
    microseconds: dict[str, float]  # by kernel name

    def of_ours(self) -> "Timings":
        return Timings(self.work, {k: t for k, t in self.microseconds.items() if k != PYTORCH})


def read_timings(path: Path = RECORDED) -> tuple[DeviceInfo, list[Timings]]:
    with gzip.open(path, "rt") as file:
        card, *lines = map(json.loads, file)
    found = [Timings(Work(kind, tuple(sizes)), times) for (kind, sizes), times in lines]
    return DeviceInfo(**card), found


def write_timings(path: Path, card: DeviceInfo, timings: Iterable[Timings]) -> None:
    """Each line is written as it comes, so a run that is stopped keeps what it has."""
    with gzip.open(path, "wt") as file:
        print(json.dumps(asdict(card)), file=file)
        for line in timings:
            print(json.dumps(line), file=file)
