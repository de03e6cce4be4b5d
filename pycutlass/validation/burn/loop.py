"""Burn-in of one path: batches of products, each checked, for a time or with injected faults."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from math import prod
from time import perf_counter

import numpy as np

from pycutlass.model.errors import ArgumentValueError
from pycutlass.validation.burn.paths import reference_rate
from pycutlass.validation.burn.rig import BurnRig
from pycutlass.validation.findings import CheckResult, Fault, Injection, Rates

_MOST_FAULTS = 16  # of one batch
_UNCHECKED_SHARE, _MOST_UNCHECKED_SECONDS = 0.25, 1.0
_TRIES_TO_REACH_AN_SM = 8

Advance = Callable[[float], None]  # takes the share of the work that is done


class BurnIn:
    def __init__(self, rig: BurnRig, first_product: int = 0) -> None:
        self._rig = rig
        self._first = self._next = first_product
        self._faults: list[Fault] = []
        self._sms: set[int] = set()

    def sustain(self, seconds: float, advance: Advance) -> CheckResult:
        """It ends at the first batch with a fault, so that a later hang cannot lose that."""
        start, elapsed = perf_counter(), 0.0
        while not self._faults and elapsed < seconds:
            self._run_batch(lambda _: None)
            elapsed = perf_counter() - start
            advance(min(elapsed / seconds, 1))
        result = self._result()
        if self._faults:
            return result
        checked = self._rate(self._next - self._first, elapsed)
        # Measured last, when the card is as hot and as throttled as it was for the other figure.
        unchecked = self._unchecked_rate(min(seconds * _UNCHECKED_SHARE, _MOST_UNCHECKED_SECONDS))
        plan = self._rig.plan
        reference = reference_rate(plan.driver.info, plan.path)
        return replace(result, rates=Rates(checked, unchecked, *reference))

    def inject(self, count: int, sm: int | None, seed: int, advance: Advance) -> CheckResult:
        """One fault a batch, until there are `count`. The checks are told nothing of them."""
        injections: list[Injection] = []

        def tamper(number: int) -> None:
            if len(injections) == before and number >= victim:
                random = np.random.default_rng([seed, number, *self._rig.plan.path.name.encode()])
                injections.extend(filter(None, [_flip_a_bit(self._rig, number, sm, random)]))

        for before in range(count):
            for _ in range(_TRIES_TO_REACH_AN_SM):
                victim = self._next + before % self._rig.batch_size
                self._run_batch(tamper)
                if len(injections) > before:
                    break
            else:
                raise ArgumentValueError(f"SM {sm} computed nothing, so no fault can go there")
            advance(len(injections) / count)
        reported = {(f.product, f.sm, f.element, f.differing_bits) for f in self._faults}
        judged = tuple(
            replace(made, located=(made.product, made.sm, made.element, (made.bit,)) in reported)
            for made in injections
        )
        return replace(self._result(), injections=judged)

    def _run_batch(self, before_check: Callable[[int], None]) -> None:
        rig = self._rig
        batch = range(self._next, self._next + rig.batch_size)
        for number in batch:
            rig.queue_product(number)
            before_check(number)
            rig.queue_check(number)
        self._faults += islice(rig.faults_in(batch), _MOST_FAULTS)
        if len(self._sms) < rig.plan.driver.info.sm_count:
            self._sms |= rig.sms_of_last_batch()
        self._next = batch.stop

    def _unchecked_rate(self, seconds: float) -> float:
        rig, start, products = self._rig, perf_counter(), 0
        while not products or perf_counter() - start < seconds:
            for number in range(products, products + rig.batch_size):
                rig.product.queue(rig.placement(number).addresses)
            rig.plan.driver.synchronize(0)
            products += rig.batch_size
        return self._rate(products, perf_counter() - start)

    def _rate(self, products: int, seconds: float) -> float:
        return 2 * prod(self._rig.plan.shape[:3]) * products / seconds / 1e12

    def _result(self) -> CheckResult:
        plan, products = self._rig.plan, self._next - self._first
        return CheckResult(
            plan.path.name,
            elements=products * plan.shape.m * plan.shape.n,
            faults=tuple(self._faults),
            sms=len(self._sms),
            kernel=plan.kernel_name,
            products=products,
        )


def _flip_a_bit(
    rig: BurnRig, number: int, sm: int | None, random: np.random.Generator
) -> Injection | None:
    """In a tile that `sm`, or any SM, has just computed. None if it had no part in the product."""
    sms = rig.sms_of_tiles(number)
    # A generator of its own, so that a replay which names this SM draws the same element.
    sm = int(random.spawn(1)[0].choice(np.unique(sms))) if sm is None else sm
    tiles = np.argwhere(sms == sm)
    if not len(tiles):
        return None
    tile = rig.product.tile
    row, column = (random.choice(tiles) * tile + random.integers(tile)).tolist()
    driver, address = rig.plan.driver, rig.address_of(number, row, column)
    word = np.empty(1, np.uint32)
    driver.download(word, address, 0)
    # The sign of a floating-point zero is no part of its value.
    bit = int(random.integers(32 if word[0] else 31))
    driver.upload(address, word ^ np.uint32(1 << bit), 0)
    driver.synchronize(0)
    return Injection(number, sm, (row, column), bit)
