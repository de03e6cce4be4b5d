"""A whole run: plan every product, compile everything at once, then race them one by one."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pycutlass import __version__
from pycutlass.bench import ours
from pycutlass.bench.case import Case
from pycutlass.bench.ceilings import Ceilings
from pycutlass.bench.host_cost import host_costs
from pycutlass.bench.operands import Pools, input_bytes
from pycutlass.bench.peers import load_peers
from pycutlass.bench.race import Race
from pycutlass.bench.results import Report, Result, Settings
from pycutlass.bench.rig import open_rig
from pycutlass.bench.suites import CUSTOM_SUITE, HOST_SUITE
from pycutlass.model.errors import ArgumentValueError
from pycutlass.ops.call import Call
from pycutlass.planning.steps import Program
from pycutlass.runtime.driver import Driver
from pycutlass.runtime.executable import precompile

MOST_CONTESTS = 50_000  # products times kernels


class Job(NamedTuple):
    suite: str
    case: Case
    kernels: Sequence[str | None]


class Run:
    """`pick` gives the `kernel=` of each call to enter, from the product's default call."""

    def __init__(
        self,
        driver: Driver,
        suites: Mapping[str, Sequence[Case]],
        pick: Callable[[Call], Sequence[str | None]],
    ) -> None:
        self.driver, self.planner = driver, ours.Planner(driver)
        self.jobs: list[Job] = []
        self._programs: list[Program] = []
        for suite, cases in suites.items():
            for case in cases:
                kernels = [None] if suite == HOST_SUITE else pick(self.planner.call(case))
                self.jobs.append(Job(suite, case, kernels))
                self._programs += [self.planner.call(case, kernel).program for kernel in kernels]
                if len(self._programs) > MOST_CONTESTS:
                    raise ArgumentValueError(
                        f"this would time over {MOST_CONTESTS:,} pairs of a product and a kernel; "
                        "ask for fewer of either"
                    )

    def compile(self) -> None:
        precompile(self._programs, self.driver)

    def new_report(self, settings: Settings, tags: Mapping[str, str]) -> Report:
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        software = {"pycutlass": __version__}
        return Report(self.driver.info.name, created, settings, software, dict(tags))

    def race(
        self, report: Report, peer_names: Sequence[str]
    ) -> Generator[list[Result], None, None]:
        """Each job's results, which are also added to the report."""
        cases, settings = [job.case for job in self.jobs], report.settings
        with ThreadPoolExecutor(1) as background:
            compiling = background.submit(self.compile)
            with open_rig(self.driver) as rig:
                peers, versions = load_peers(rig, peer_names, cases)
                report.software |= versions
                pools, ceilings = Pools(rig, cases, settings.seed), Ceilings.of(self.driver.info)
                compiling.result()
                for suite, case, kernels in self.jobs:
                    sets = pools.sets(case)
                    if suite == HOST_SUITE:
                        found = host_costs(rig, suite, case, sets[0], settings)
                    else:
                        entrants = [*ours.entrants(rig, self.planner, kernels), *peers]
                        entries = Race(rig, case, sets, settings).run(entrants)
                        rotated, least = len(sets) * input_bytes(case), ceilings.seconds(case)
                        label = case.full_label if suite == CUSTOM_SUITE else case.shape_label
                        found = [Result(suite, label, case, entries, rotated, least)]
                    report.results += found
                    yield found
        report.complete = True
