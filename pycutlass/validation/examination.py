"""Everything that is done to one card: compile, probe, run the conformance cases, and burn in."""

import os
import shlex
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import NamedTuple, TypeVar

from pycutlass.codegen.source import KernelSource, source_of
from pycutlass.model.view import ceil_div
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.driver import Driver
from pycutlass.validation.burn.kernels import ProductPlan
from pycutlass.validation.burn.loop import BurnIn
from pycutlass.validation.burn.paths import BURN_PATHS
from pycutlass.validation.burn.rig import BurnRig
from pycutlass.validation.conformance.cases import Case, all_cases, case_named
from pycutlass.validation.conformance.layers import LayerTrial
from pycutlass.validation.conformance.trials import Trial, run_trials, trials_of
from pycutlass.validation.findings import Card, CheckResult, Fault, Message, Progress
from pycutlass.validation.probes.catalog import all_probes
from pycutlass.validation.probes.probe import Probe, run_probe
from pycutlass.validation.settings import BURN_IN, CONFORMANCE, PROBE, Job

_BLOCKS_PER_SM = (2, 8, 32)  # a probe is run with more blocks until it has been on every SM
_MOST_PROBE_FAULTS = 16
_SECONDS_BETWEEN_NEWS = 0.25
_SHORTEST_REPLAY_SECONDS = 2.0
_CHECKS_AHEAD_PER_CORE, _MOST_CHECKS_AHEAD = 5, 160  # each holds a few MB of operands

_Item = TypeVar("_Item")


class _Check(NamedTuple):
    stage: str
    name: str
    sources: Collection[KernelSource]
    run: Callable[[], CheckResult] | None  # burn-in waits until the host is quiet


def _once_compiled(checks: Iterable[_Check], driver: Driver, cores: int) -> Iterator[_Check]:
    """Each check when its kernels are ready. Later checks' kernels compile while it runs."""
    compiles: dict[KernelSource, Future[None]] = {}
    waiting: deque[_Check] = deque()

    def oldest() -> _Check:
        for source in waiting[0].sources:
            compiles[source].result()
        return waiting.popleft()

    pool = ThreadPoolExecutor(cores)
    try:
        for check in checks:
            for source in check.sources:
                if source not in compiles:
                    compiles[source] = pool.submit(driver.precompile, source)
            waiting.append(check)
            if len(waiting) > min(_CHECKS_AHEAD_PER_CORE * cores, _MOST_CHECKS_AHEAD):
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def _cases_for(patterns: Iterable[str]) -> list[Case]:
    """The listed ones, and any other that a pattern names in full."""
    stages_and_names = (pattern.partition("/")[::2] for pattern in patterns)
    named = (case_named(name) for stage, name in stages_and_names if stage == CONFORMANCE)
    return list(dict.fromkeys([*all_cases(), *filter(None, named)]))


def check_names(patterns: Iterable[str]) -> list[str]:
    return [
        *(f"{PROBE}/{probe.name}" for probe in all_probes()),
        *(f"{CONFORMANCE}/{case.name}" for case in _cases_for(patterns)),
        *(f"{BURN_IN}/{path.name}" for path in BURN_PATHS),
    ]


def probe_every_sm(driver: Driver, probe: Probe) -> CheckResult:
    sms: set[int] = set()
    faults: dict[int, Fault] = {}
    elements = 0
    for blocks_per_sm in _BLOCKS_PER_SM:
        for block in run_probe(driver, probe, blocks_per_sm * driver.info.sm_count):
            elements += probe.expected.size
            sms.add(block.sm)
            for wrong in block.mismatches[:1]:
                sm = None if block.sm < 0 else block.sm
                faults[block.sm] = Fault.at(wrong.index, sm, wrong.found_bits, wrong.expected_bits)
        if faults or len(sms) >= driver.info.sm_count:
            break
    reported = tuple(faults.values())[:_MOST_PROBE_FAULTS]
    return CheckResult(probe.name, elements, reported, sms=len(sms - {-1}))


class Examination:
    """Results and progress go to `send` as they come. The driver must be active."""

    def __init__(
        self, driver: Driver, card: Card, job: Job, send: Callable[[Message], None]
    ) -> None:
        self._driver, self._card, self._job, self._send = driver, card, job, send
        self._settings = settings = job.settings
        device = driver.info
        self._probes = [
            probe
            for probe in all_probes()
            if probe.runs_on(device) and settings.selects(f"{PROBE}/{probe.name}")
        ]
        self._cases = [
            case
            for case in _cases_for(settings.only)
            if case.runs_on(device) and settings.selects(f"{CONFORMANCE}/{case.name}")
        ]
        self._plans = [
            ProductPlan(driver, path, path.shape_on(device))
            for path in BURN_PATHS
            if path.kernel_on(device) and settings.selects(f"{BURN_IN}/{path.name}")
        ][: settings.faults or None]
        self._next_news = 0.0
        self.under_load = False

    def run(self, free_bytes: Callable[[], int]) -> None:
        self._send(Progress("compiling", 0, 1))
        total = {PROBE: len(self._probes), CONFORMANCE: len(self._cases)}
        done = dict.fromkeys(total, 0)
        cores = ceil_div(len(os.sched_getaffinity(0)), self._job.cards)
        for stage, name, _, check in _once_compiled(self._checks(), self._driver, cores):
            if check:
                self._send(Progress(f"{stage}/{name}", done[stage], total[stage]))
                self._report(stage, check)
                done[stage] += 1
            else:
                self._send(Progress("compiling", 0, 1))
        if self._plans:
            share, size = self._settings.memory_share, self._settings.memory_bytes
            memory = Buffer(self._driver, size if share is None else int(share * free_bytes()))
            for position in range(len(self._plans)):
                self._report(BURN_IN, partial(self._burn, position, memory))

    def _checks(self) -> Iterator[_Check]:
        for plan in self._from_own_place(self._plans):
            yield _Check(BURN_IN, plan.path.name, plan.sources, None)
        for probe in self._from_own_place(self._probes):
            run = partial(probe_every_sm, self._driver, probe)
            yield _Check(PROBE, probe.name, [probe.source], run)
        nowhere = Buffer(self._driver, 0)
        for case in self._from_own_place(self._cases):
            trials = list(trials_of(case, self._driver, self._settings.seed))
            steps = [step for trial in trials for step in trial.program(nowhere).steps]
            sources = [source_of(step.kernel) for step in steps]
            yield _Check(CONFORMANCE, case.name, sources, partial(self._conform, case, trials))

    def _from_own_place(self, checks: list[_Item]) -> list[_Item]:
        """Each card starts at another place in a list, and finds the rest in the disk cache."""
        start = len(checks) * self._job.position // self._job.cards
        return checks[start:] + checks[:start]

    def _conform(self, case: Case, trials: list[Trial | LayerTrial]) -> CheckResult:
        verdict = run_trials(trials, self._driver)
        faults = () if verdict.passed else (Fault(verdict.detail),)
        return CheckResult(case.name, verdict.elements_checked, faults, kernel=case.kernel)

    def _burn(self, position: int, memory: Buffer) -> CheckResult:
        plan, paths, settings = self._plans[position], len(self._plans), self._settings

        def advance(share: float) -> None:
            self.under_load = 0 < share < 1
            if not self.under_load or monotonic() >= self._next_news:
                self._next_news = monotonic() + _SECONDS_BETWEEN_NEWS
                self._send(Progress(f"{BURN_IN}/{plan.path.name}", position + share, paths))

        advance(0)
        burn_in = BurnIn(BurnRig(plan, memory, settings.seed), settings.first_product)
        if settings.faults:
            count = len(range(position, settings.faults, paths))
            result = burn_in.inject(count, settings.faulty_sm, settings.seed, advance)
        else:
            result = burn_in.sustain(settings.duration / paths, advance)
        self.under_load = False
        return replace(result, memory_bytes=memory.size)

    def _report(self, stage: str, check: Callable[[], CheckResult]) -> None:
        start = monotonic()
        result = check()
        result = replace(result, name=f"{stage}/{result.name}", seconds=monotonic() - start)
        faults = tuple(replace(f, replay=self._replay(result, f)) for f in result.faults)
        self._send(replace(result, faults=faults))

    def _replay(self, result: CheckResult, fault: Fault) -> str:
        """A UUID names the same card in any shell, which an ordinal does not."""
        settings, uuid = self._settings, self._card.uuid
        words = ["pycutlass", "validate", "--only", result.name, "--seed", str(settings.seed)]
        if fault.product is not None:
            words += ["--memory", f"{result.memory_bytes}B", "--first-product", str(fault.product)]
            if not result.injections:
                words += ["--duration", f"{max(result.seconds, _SHORTEST_REPLAY_SECONDS):.0f}s"]
            elif fault.sm is not None:
                words += ["--inject-fault", str(fault.sm)]
        if uuid is None:
            return shlex.join([*words, "--device", self._driver.info.label])
        return f"CUDA_VISIBLE_DEVICES={shlex.quote(uuid)} {shlex.join(words)}"
