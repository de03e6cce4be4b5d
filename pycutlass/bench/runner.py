"""A whole run: plan every product, compile everything at once, then race them one by one."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from pycutlass import __version__
from pycutlass.bench import ours
from pycutlass.bench.case import Case
from pycutlass.bench.ceilings import Ceilings
from pycutlass.bench.host_cost import host_costs
from pycutlass.bench.operands import Pools, input_bytes
from pycutlass.bench.peers import load_peers, peers_work
from pycutlass.bench.race import Entrant, Race, Work
from pycutlass.bench.results import Report, Result, Settings
from pycutlass.bench.rig import open_rig
from pycutlass.bench.scientific_suites import SCIENTIFIC_SUITES
from pycutlass.bench.suites import CUSTOM_SUITE, HOST_SUITE
from pycutlass.bench.workload import Workload
from pycutlass.model.errors import ArgumentValueError
from pycutlass.ops.call import Call
from pycutlass.planning.steps import Program
from pycutlass.runtime.compiling import precompile
from pycutlass.runtime.driver import Driver

MOST_CONTESTS = 50_000  # products times kernels


class Job(NamedTuple):
    suite: str
    case: Workload
    kernels: Sequence[str | None]


class Run:
    """`pick` gives the `kernel=` of each gemm call to enter, from the product's default call.

    Other operations enter `named_kernels`. Only suites hold those, so an error in planning or
    compiling one is no mistake of the user's: it is met again in that race, and recorded there.
    """

    def __init__(
        self,
        driver: Driver,
        suites: Mapping[str, Sequence[Workload]],
        pick: Callable[[Call], Sequence[str | None]],
        named_kernels: Sequence[str | None] = (None,),
    ) -> None:
        self.driver, self.planner = driver, ours.Planner(driver)
        self.jobs: list[Job] = []
        self._programs: list[Program] = []
        self._other_programs: list[Program] = []
        for suite, cases in suites.items():
            for case in cases:
                if not isinstance(case, Case):
                    self._add_other(Job(suite, case, named_kernels))
                    continue
                kernels = [None] if suite == HOST_SUITE else pick(self.planner.call(case))
                self.jobs.append(Job(suite, case, kernels))
                self._programs += [self.planner.call(case, kernel).program for kernel in kernels]
                if len(self._programs) > MOST_CONTESTS:
                    raise ArgumentValueError(
                        f"this would time over {MOST_CONTESTS:,} pairs of a product and a kernel; "
                        "ask for fewer of either"
                    )

    def _add_other(self, job: Job) -> None:
        self.jobs.append(job)
        for kernel in job.kernels:
            with suppress(Exception):
                self._other_programs.append(self.planner.call(job.case, kernel).program)

    def compile(self) -> None:
        precompile(self._programs, self.driver)
        with suppress(Exception):
            precompile(self._other_programs, self.driver)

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
                theirs = [peers_work(case) for case in cases if peers[case.operation]]
                pools = Pools(rig, dict.fromkeys([*cases, *theirs]), settings.seed)
                ceilings = Ceilings.of(self.driver.info)
                compiling.result()
                for suite, case, kernels in self.jobs:
                    sets = pools.sets(case)
                    if suite == HOST_SUITE and isinstance(case, Case):
                        found = host_costs(rig, suite, case, sets[0], settings)
                    else:
                        entrants = ours.entrants(rig, self.planner, kernels)
                        entrants += _with_their_work(peers[case.operation], case, pools)
                        race = Race(rig, case, sets, settings)
                        entries, label = race.run(entrants), _label(suite, case)
                        rotated, least = len(sets) * input_bytes(case), ceilings.seconds(case)
                        found = [
                            Result(suite, label, case, entries, rotated, least, race.spacer_seconds)
                        ]
                    report.results += found
                    yield found
        report.complete = True


def _with_their_work(peers: list[Entrant], case: Workload, pools: Pools) -> list[Entrant]:
    theirs = peers_work(case)
    if theirs == case:
        return peers
    return [peer._replace(own_work=Work(theirs, pools.sets(theirs))) for peer in peers]


def _label(suite: str, case: Workload) -> str:
    if suite in SCIENTIFIC_SUITES and isinstance(case, Case):
        return case.full_label + " tf32" * case.allow_tf32
    return case.product.full_label if suite == CUSTOM_SUITE else case.shape_label
