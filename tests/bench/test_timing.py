import pytest

from pycutlass.model.errors import DeviceError
from pycutlass.runtime import timing
from pycutlass.runtime.devices import emulator_driver
from pycutlass.runtime.timing import Replay


def idle_replays(timer, count, calls=4):
    return [Replay.of(timer, lambda index: None, calls) for _ in range(count)]


def test_bursts_interleave_rotate_and_pause(timer, pauses):
    timer.cost = lambda index: 0.004 * (index + 1)
    samples = timing.burst_times(timer, idle_replays(timer, 3), rounds=3)
    assert [index for index, _ in timer.timed] == [0, 1, 2, 1, 2, 0, 2, 0, 1]
    assert samples == [[0.001] * 3, [0.002] * 3, [0.003] * 3]
    assert pauses[:3] == [0.008, 0.016, 0.024]


def test_sustained_runs_give_each_contender_its_time_and_never_pause(timer, pauses):
    timer.cost = lambda index: 0.004 * (index + 1)
    samples = timing.sustained_times(timer, idle_replays(timer, 2), seconds=6)
    for index in (0, 1):
        busy = sum(timer.cost(i) * replays for i, replays in timer.timed if i == index)
        assert busy == pytest.approx(6, rel=0.01)
        assert samples[index] == pytest.approx([timer.cost(index) / 4] * 3)
    assert not pauses


@pytest.mark.parametrize(
    ("seconds", "period", "calls"), [(1e-2, 1, 3), (1e-2, 2, 4), (7e-6, 10, 80), (1e-9, 1, 512)]
)
def test_a_replay_is_long_enough_and_goes_through_whole_periods(timer, seconds, period, calls):
    def call(index):
        timer.charged += seconds

    timer.charged = 0
    assert timing.calibrated(timer, call, period).calls == calls


def test_the_emulator_is_refused():
    with pytest.raises(DeviceError, match="needs an NVIDIA GPU"):
        timing.time_launches(emulator_driver(), lambda stream: None)
