"""Everything that is done to one card: compile, probe, run the conformance cases, and burn in."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TypeVar

from pycutlass.codegen.source import KernelSource, source_of
from pycutlass.model.view import ceil_div
from pycutlass.runtime.arrays.device_array import Buffer
from pycutlass.runtime.driver import Driver
from pycutlass.validation.burn.kernels import ProductPlan
from pycutlass.validation.burn.loop import BurnIn
from pycutlass.validation.burn.paths import BURN_PATHS
from pycutlass.validation.burn.rig import BurnRig
from pycutlass.validation.conformance.cases import Case, all_cases, case_named
from pycutlass.validation.conformance.trials import run_case, trials_of
from pycutlass.validation.findings import Card, CheckResult, Fault, Message, Progress
from pycutlass.validation.probes.catalog import all_probes
from pycutlass.validation.probes.probe import Probe, run_probe
from pycutlass.validation.settings import BURN_IN, CONFORMANCE, PROBE, Job

_BLOCKS_PER_SM = (2, 8, 32)  # a probe is run with more blocks until it has been on every SM
_MOST_PROBE_FAULTS = 16
_SECONDS_BETWEEN_NEWS = 0.25
_SHORTEST_REPLAY_SECONDS = 2.0

_Check = TypeVar("_Check")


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
        self._compile()
        for done, probe in enumerate(self._probes):
            self._send(Progress(f"{PROBE}/{probe.name}", done, len(self._probes)))
            self._report(PROBE, partial(probe_every_sm, self._driver, probe))
        for done, case in enumerate(self._cases):
            self._send(Progress(f"{CONFORMANCE}/{case.name}", done, len(self._cases)))
            self._report(CONFORMANCE, partial(self._conform, case))
        if self._plans:
            share, size = self._settings.memory_share, self._settings.memory_bytes
            memory = Buffer(self._driver, size if share is None else int(share * free_bytes()))
            for position in range(len(self._plans)):
                self._report(BURN_IN, partial(self._burn, position, memory))

    def _sources(self) -> Iterator[KernelSource]:
        for plan in self._from_own_place(self._plans):
            yield from plan.sources
        yield from (probe.source for probe in self._from_own_place(self._probes))
        nowhere = Buffer(self._driver, 0)
        for case in self._from_own_place(self._cases):
            self._send(Progress("planning", 0, 1))
            for trial in trials_of(case, self._driver):
                yield from (source_of(step.kernel) for step in trial.program(nowhere).steps)

    def _from_own_place(self, checks: list[_Check]) -> list[_Check]:
        """Each card starts at another place in a list, and finds the rest in the disk cache."""
        start = len(checks) * self._job.position // self._job.cards
        return checks[start:] + checks[:start]

    def _compile(self) -> None:
        """The first kernels compile while the later ones are planned."""
        sources: set[KernelSource] = set()

        def each_once() -> Iterator[KernelSource]:
            for source in self._sources():
                if source not in sources:
                    sources.add(source)
                    yield source

        with ThreadPoolExecutor(ceil_div(len(os.sched_getaffinity(0)), self._job.cards)) as pool:
            for done, _ in enumerate(pool.map(self._driver.precompile, each_once()), 1):
                self._send(Progress("compiling", done, len(sources)))

    def _conform(self, case: Case) -> CheckResult:
        verdict = run_case(case, self._driver, self._settings.seed)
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
