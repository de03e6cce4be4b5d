"""The ways to run one layer with a direct kernel, and what each should cost."""

from functools import lru_cache

import numpy as np

from pycutlass.model.device import DeviceInfo
from pycutlass.planning.candidates import Candidate, Candidates
from pycutlass.planning.catalog import DIRECT_TILINGS, spec_of
from pycutlass.planning.cost.constants import FITTED
from pycutlass.planning.cost.direct import direct_microseconds, direct_slices
from pycutlass.planning.cost.direct_traits import direct_traits_of
from pycutlass.planning.cost.traits import Array
from pycutlass.planning.direct import DirectSpec
from pycutlass.planning.geometry import Geometry
from pycutlass.planning.signature import Signature


class DirectCandidates(Candidates):
    @staticmethod
    def _numbers_of(member: Candidate) -> tuple[float, ...]:
        assert isinstance(member.spec, DirectSpec)
        return member.blocks_to_fill, *direct_traits_of(member.spec, member.swapped)

    def estimates(self, geometry: Geometry, rows: Array) -> tuple[Array, Array]:
        fill, table, m = self._table[0], self._table[1:], np.asarray(rows, float)[:, None]
        slices = direct_slices(table, geometry, m, fill)
        times = direct_microseconds(FITTED, table, geometry, m, slices, self._device)
        return np.where((fill == 0) | (slices > 1), times, np.inf), slices


@lru_cache(maxsize=64)
def direct_candidates_for(
    signature: Signature, can_split: bool, device: DeviceInfo
) -> DirectCandidates | None:
    if not signature.can_swap or signature.has_blocks:
        return None
    members = []
    for swapped in (False, True):
        form = signature.swapped() if swapped else signature
        for tiling in DIRECT_TILINGS:
            spec = spec_of(tiling, form, device)
            if spec.objection or spec.is_avoided:
                continue
            members.append(Candidate(spec, swapped))
            if can_split and tiling.k_bytes >= 128:
                partial, sms = spec_of(tiling, form.for_partial_sums(), device), device.sm_count
                fills = sorted({max(sms // 4, 1), sms, sms * partial.blocks_per_sm})
                members += [Candidate(partial, swapped, blocks_to_fill=fill) for fill in fills]
    return DirectCandidates(members)
