from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from pycutlass.bench import operands as operands_module
from pycutlass.bench.case import Case, Matrix
from pycutlass.bench.ceilings import Ceilings
from pycutlass.bench.operands import Pools, input_bytes
from pycutlass.bench.ours import KernelFilter, Planner
from pycutlass.bench.race import Candidate, Entrant, Race, Refusal
from pycutlass.bench.results import OURS, Entry, Result, Settings, score
from pycutlass.bench.rig import Rig
from pycutlass.bench.suites import SUITES, named_suites
from pycutlass.model.device import DeviceInfo
from pycutlass.model.types import FLOAT32, INT8, INT32

CASE = Case(70, 200, 32, Matrix(INT8), Matrix(INT8, "column"), Matrix(INT32))


def numpy_candidate(rig, name, seconds, damage=lambda result: result):
    def call(operands):
        a, b = (operands[side].array.to_numpy().astype(np.int32) for side in "ab")
        result = damage(a @ b)
        rig.driver.upload(operands["out"].address, np.ascontiguousarray(result), 0)
        rig.timer.charged += seconds

    return Candidate(name, call)


def race(rig, settings=None, **providers):
    rig.timer.charged = 0
    entrants = [Entrant(name, lambda *_, found=found: found) for name, found in providers.items()]
    sets = Pools(rig, [CASE], 0).sets(CASE)
    return Race(rig, CASE, sets, settings or Settings()).run(entrants)


def last_one_off(result):
    result[-1, -1] += 1
    return result


def test_the_fastest_right_candidate_stands_for_its_library(rig):
    candidates = [
        numpy_candidate(rig, "slow", 3e-3),
        numpy_candidate(rig, "close", 2.1e-3),
        numpy_candidate(rig, "fast", 2e-3),
        numpy_candidate(rig, "wrong", 1e-3, last_one_off),
    ]
    (entry,) = race(rig, peer=candidates)
    assert (entry.kernel, entry.disposition) == ("fast", "passed")
    assert entry.samples == pytest.approx([2e-3] * 9)
    assert entry.detail.startswith("1 of 4 candidates were dropped; wrong:")


@pytest.mark.parametrize("settings", [Settings(verify=False), Settings(0, False, 0.1)])
@pytest.mark.parametrize(("rows", "is_spaced"), [(512, True), (513, False)])
def test_short_calls_are_spaced_and_the_spacer_is_taken_off(rig, settings, rows, is_spaced):
    queued, case = [], replace(CASE, m=rows)

    def kernel(name, seconds):
        def queue(*_):
            queued.append(name)
            rig.timer.charged += seconds

        return queue

    rig.timer.charged, rig.spacer = 0, kernel("spacer", 2e-4)
    entrants = [
        Entrant(name, lambda *_, name=name, time=time: [Candidate("", kernel(name, time))])
        for name, time in (("ours", 1e-3), ("peer", 3e-3))
    ]
    contest = Race(rig, case, Pools(rig, [case], 0).sets(case), settings)
    assert [entry.seconds for entry in contest.run(entrants)] == pytest.approx([1e-3, 3e-3])
    assert contest.spacer_seconds == (pytest.approx(2e-4) if is_spaced else None)
    followers = {after for name, after in pairwise(queued) if name != "spacer"}
    assert followers == ({"spacer"} if is_spaced else {"ours", "peer"})


def test_a_call_no_slower_than_the_spacer_keeps_a_positive_time(rig):
    (entry,) = race(rig, Settings(verify=False), idle=[Candidate("", lambda operands: None)])
    assert entry.seconds == pytest.approx(2e-5)


def test_the_spacer_without_pytorch_is_one_block_that_does_not_start_early(rig, monkeypatch):
    prepare, launched = rig.driver.prepare, []

    def watched(source, blocks, starts_early=True):
        launch = prepare(source, blocks, starts_early)
        return lambda *arguments: (launch(*arguments), launched.append((blocks, starts_early)))

    monkeypatch.setattr(rig.driver, "prepare", watched)
    Rig(rig.driver, rig.timer).spacer()
    assert launched == [(1, False)]


def test_an_answer_left_by_another_contender_does_not_pass(rig):
    right, idle = race(
        rig,
        right=[numpy_candidate(rig, "numpy", 1e-3)],
        idle=[Candidate("nothing", lambda operands: None)],
    )
    assert (right.counts, idle.counts, idle.disposition) == (True, False, "incorrect")


@pytest.mark.parametrize(
    ("rounds", "error", "counts"), [(True, 2**-9, True), (False, 2**-9, False), (True, 0.2, False)]
)
def test_a_peer_that_rounds_its_partial_sums_need_only_be_near(rig, rounds, error, counts):
    case = Case(70, 200, 32, Matrix(FLOAT32), Matrix(FLOAT32), Matrix(FLOAT32))

    def entrant(name, factor, is_rounding):
        def call(operands):
            a, b = (operands[side].array.to_numpy() for side in "ab")
            rig.driver.upload(operands["out"].address, a @ b * np.float32(factor), 0)

        return Entrant(name, lambda *_: [Candidate(name, call, rounds_partial_sums=is_rounding)])

    entrants = [entrant("exact", 1, False), entrant("rounding", 1 + error, rounds)]
    entries = Race(rig, case, Pools(rig, [case], 0).sets(case), Settings()).run(entrants)
    assert [entry.counts for entry in entries] == [True, counts]


def test_refusals_and_failures_are_recorded_and_the_race_goes_on(rig):
    def raising(error):
        def call(operands):
            raise error

        return [Candidate("kernel", call)]

    entries = race(
        rig,
        refusing=raising(Refusal("K is\n odd")),
        failing=raising(KeyError("x")),
        right=[numpy_candidate(rig, "numpy", 1e-3)],
    )
    assert [(entry.disposition, entry.detail, bool(entry.samples)) for entry in entries] == [
        ("not_supported", "K is odd", False),
        ("failed", "KeyError: 'x'", False),
        ("passed", "", True),
    ]


def test_at_least_the_calls_asked_for_are_timed(rig):
    sets = len(Pools(rig, [CASE], 0).sets(CASE))
    settings = Settings(timed_calls=20 * sets + 1)
    (entry,) = race(rig, settings, peer=[numpy_candidate(rig, "numpy", 1e-3)])
    assert len(entry.samples) == 21


def test_inputs_rotate_through_twelve_times_l2_and_match_the_hosts_copy(rig, monkeypatch):
    monkeypatch.setattr(operands_module, "_BLOCK_ELEMENTS", 4099)
    sets = Pools(rig, [replace(CASE, m=1), CASE], 0).sets(CASE)
    assert len(sets) * input_bytes(CASE) >= 12 * rig.driver.info.l2_bytes
    inputs = sorted((s[name].address, s[name].layout.nbytes) for s in sets for name in "ab")
    assert all(start + size <= after for (start, size), (after, _) in pairwise(inputs))
    b = sets[-1]["b"]
    on_device = b.array.to_numpy()
    assert (on_device.min(), on_device.max()) == (-128, 127)
    assert np.array_equal(b.values([np.arange(32), np.arange(200)]), on_device)


def result_of(ours, *peers):
    def entry(provider, seconds):
        return Entry(
            provider, "", "passed" if seconds else "failed", "", (seconds,) * bool(seconds)
        )

    return Result("s", "", CASE, (entry(OURS, ours), *(entry("peer", time) for time in peers)))


def test_a_score_is_the_geometric_mean_over_shapes_that_a_peer_can_do():
    found = [result_of(1, 8, 9), result_of(2, None, 1), result_of(1, None)]
    assert score(found) == pytest.approx((2, 0.5, 2, 3))
    assert score([*found, result_of(None, 1)]).score is None


def test_the_ceiling_is_the_slower_of_arithmetic_and_memory():
    ceilings = Ceilings(DeviceInfo("cuda:0", "card", 90, 100, 0, 0), 1e9, 1e12)
    cube, decode = SUITES["int8"][2], SUITES["w8a8-decode"][1]
    assert ceilings.seconds(cube) == pytest.approx(2 * 4096**3 / (8192 * 100 * 1e9))
    assert ceilings.seconds(decode) == pytest.approx((4096**2 + 3 * 4096) / 1e12)


def test_kernel_filters(rig):
    default = Planner(rig.driver).call(SUITES["int8"][2])

    def families(**flags):
        return [name.split("_")[0] for name in KernelFilter(**flags).kernels(default)]

    assert KernelFilter().kernels(default) == [None]
    assert families(patterns=("simt", "mma")) == ["simt", "mma"]
    assert families(op_classes=("simt", "tensorop")) == ["simt", "wgmma"]
    assert set(families(patterns=("*x*",), op_classes=("simt",))) == {"simt"}
    names = KernelFilter(("wgmma*pingpong",)).kernels(default)
    assert names and all("pingpong" in name for name in names)


def test_every_suite_can_be_planned_and_held_out_shapes_are_new(rig):
    planner, suites = Planner(rig.driver), named_suites(["all"])
    assert all(planner.call(case).program.steps for cases in suites.values() for case in cases)
    suites, held_out = named_suites(["gemm"]), named_suites(["other"])
    layers = {(c.n, c.k) for name in suites.keys() - held_out for c in suites[name]}
    for cases in held_out.values():
        assert all((case.n, case.k) not in layers for case in cases)
        assert all(case.m % (8 if case.block_a else 2) for case in cases)
    assert all(case.is_w8a8 for name in suites if "w8a8" in name for case in suites[name])
