"""The cost model's picks, against kernels' times that were recorded on a GPU."""

import numpy as np
import pytest

from calibration.table import Table
from calibration.timings import PYTORCH, RECORDED_ANY, RECORDED_SURVEY, read_timings
from calibration.workloads import Work
from pycutlass.planning.choose import choose
from pycutlass.planning.cost.constants import FITTED

CARD, TIMINGS = read_timings()


@pytest.fixture(scope="module")
def table():
    return Table(CARD, TIMINGS)


def test_there_are_few_constants():
    assert len(FITTED) < 50


def test_picks_are_nearly_as_fast_as_the_fastest(table):
    losses = table.losses_of_picks(FITTED)
    kinds = np.array(["suites" if each.work.suite else each.work.kind for each in TIMINGS])
    assert losses.mean() < 0.025
    assert losses[kinds == "suites"].mean() < 0.02
    assert max(losses[kinds == kind].mean() for kind in set(kinds)) < 0.06


def test_picks_for_work_of_any_shape_are_near_the_fastest():
    losses = Table(*read_timings(RECORDED_ANY)).losses_of_picks(FITTED)
    assert losses.mean() < 0.04
    assert (losses > np.log(1.5)).mean() < 0.006


def test_few_of_the_surveys_worst_picks_lose_badly_to_pytorch():
    """Other kernels were timed only where the default lost."""
    card, timings = read_timings(RECORDED_SURVEY)
    raced = [each for each in timings if len(each.microseconds) > 2]
    picks = [(choose(work.problem, card, None).name, times) for work, times in raced]
    scores = np.array([times[PYTORCH] / times[name] for name, times in picks if name in times])
    assert len(scores) > len(picks) / 2
    assert scores.min() > 0.6
    assert (scores < 0.7).sum() < len(timings) / 500


@pytest.mark.parametrize(
    ("kind", "sizes", "fast"),
    [
        ("TT", (1, 10_348, 68, 106), ("simt_1x4x128_direct", "simt_1x128x128_direct")),
        ("TN", (13, 6, 1984, 760), ("simt_8x4x128_direct_swapped", "simt_8x4x512_direct_swapped")),
    ],
    ids=["a row for each thread overflows L1", "few rows leave a transposed patch empty"],
)
def test_a_kernel_that_takes_four_times_as_long_as_pytorchs_is_not_picked(kind, sizes, fast):
    assert choose(Work(f"any:float16:{kind}", sizes).problem, CARD, None).name.startswith(fast)


def test_a_model_that_ignores_l2_would_be_noticed(table):
    assert table.losses_of_picks(FITTED._replace(l2=0, request_power=0)).mean() > 0.025


def test_a_layers_few_kernels_lose_little_more():
    """Only some of each shape's kernels were timed, so not every pick can be judged."""
    picks = [(choose(work.problem, CARD, None).name, times) for work, times in TIMINGS]
    losses = [np.log(times[name] / min(times.values())) for name, times in picks if name in times]
    assert len(losses) > len(picks) / 2
    assert np.mean(losses) < 0.035
