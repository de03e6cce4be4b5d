"""The cost model's picks, against kernels' times that were recorded on a GPU."""

import numpy as np
import pytest

from calibration.table import Table
from calibration.timings import PYTORCH, RECORDED_ANY, RECORDED_SURVEY, read_timings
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
    assert losses.mean() < 0.06
    assert (losses > np.log(1.5)).mean() < 0.02


@pytest.mark.parametrize(
    "sizes",
    [(1, 10_348, 68, 106), (13, 6, 1984, 760)],
    ids=["a row for each thread overflows L1", "few rows leave a transposed patch empty"],
)
def test_a_kernel_that_takes_four_times_as_long_as_pytorchs_is_not_picked(sizes):
    card, timings = read_timings(RECORDED_SURVEY)
    ((work, times),) = (each for each in timings if each.work.sizes == sizes)
    assert times[choose(work.problem, card, None).name] < times[PYTORCH] / 0.7


def test_a_model_that_ignores_l2_would_be_noticed(table):
    assert table.losses_of_picks(FITTED._replace(l2=0, request_power=0)).mean() > 0.025


def test_a_layers_few_kernels_lose_little_more():
    """Only some of each shape's kernels were timed, so not every pick can be judged."""
    picks = [(choose(work.problem, CARD, None).name, times) for work, times in TIMINGS]
    losses = [np.log(times[name] / min(times.values())) for name, times in picks if name in times]
    assert len(losses) > len(picks) / 2
    assert np.mean(losses) < 0.035
