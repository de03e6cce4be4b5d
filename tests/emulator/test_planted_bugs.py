"""Pipeline bugs, planted in a copy of the real kernels, must not get past the emulator."""

import re
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

import pycutlass
from pycutlass.codegen.parameters import PTX_FOLDER
from pycutlass.emulator.driver import EmulatorDriver
from pycutlass.model.errors import DeviceError

SIMT = "simt_64x64x64_warp32x32"
MMA = "mma_64x64x128_warp32x32"
WGMMA = "wgmma_128x128x128_cooperative"
CLUSTERED = "wgmma_128x128x128_cooperative_cluster2x1"
SWAPPED = "wgmma_128x128x128_cooperative_swapped"
WRONG_ANSWER = "wrong answer"


@dataclass(frozen=True)
class Bug:
    kernel: str
    file: str
    pattern: str  # the last match is replaced
    replacement: str = ";"
    symptom: str = WRONG_ANSWER


MULTISTAGE, SPECIALIZED = "mainloop/multistage.cuh", "mainloop/warp_specialized.cuh"
STORE, COLUMN_STORE = "epilogue/subtile_store.cuh", "epilogue/column_store.cuh"
COPY_WAIT = r"isa::cp_async_wait_group<stages - 2>\(\);"
RING_BARRIER = r"isa::sync_block\(\);(?=\s+filling =)"

BUGS = {
    "missing wait": Bug(SIMT, MULTISTAGE, COPY_WAIT),
    "wait one group short": Bug(
        MMA, MULTISTAGE, COPY_WAIT, "isa::cp_async_wait_group<stages - 1>();"
    ),
    "missing barrier": Bug(SIMT, MULTISTAGE, RING_BARRIER),
    "warp barrier for block barrier": Bug(MMA, MULTISTAGE, RING_BARRIER, "isa::sync_warp();"),
    "stage refilled while read": Bug(SIMT, MULTISTAGE, r"ring \+ filling", "ring + reading"),
    "unmasked tail of K": Bug(
        SIMT,
        MULTISTAGE,
        r"k_length - whole_tiles \* tile_k",
        "tile_k",
        "cp_async .* outside every allocation",
    ),
    "unmasked tail of M": Bug(
        MMA,
        STORE,
        r"least\(rows, row_end - row\)",
        "rows",
        "store_global .* outside every allocation",
    ),
    "stage given back with its reads unfenced": Bug(
        WGMMA,
        SPECIALIZED,
        r"if \(!is_full\) isa::mbarrier_wait\(&barriers_\.full\[stage_\], lap_\);",
        r"\g<0> isa::load_shared<uint32>(ring_ + stage_ * Stage::bytes);",
        symptom="tma_load .* no proxy fence",
    ),
    "results sent with their writes unfenced": Bug(
        WGMMA, STORE, r"isa::fence_async_proxy\(\);", symptom="tma_store .* no proxy fence"
    ),
    "missing wait for a full stage": Bug(
        WGMMA,
        SPECIALIZED,
        r"if \(!is_full\) isa::mbarrier_wait\(&barriers_\.full\[stage_\], lap_\);",
        symptom=f"{WRONG_ANSWER}|mbarrier_arrive on a phase",
    ),
    "early stage release": Bug(
        WGMMA,
        "atom/wgmma.cuh",
        r"(isa::wgmma_wait<1>\(\);)\s+(on_busy\(\);)",
        r"\2 \1",
    ),
    "stage never released": Bug(
        WGMMA, SPECIALIZED, r"if \(!first\) release\(previous\);", symptom="deadlock"
    ),
    "missing wait for the last product": Bug(
        WGMMA,
        SPECIALIZED,
        r"atom\.finish\(\);",
        symptom="exited before a wait covered its wgmma",
    ),
    "staging buffer reused early": Bug(
        WGMMA,
        STORE,
        r"isa::tma_store_wait<buffers - 1>\(\);",
        symptom="changed between a tma_store and its wait",
    ),
    "pooled subtile sent half written": Bug(
        SWAPPED,
        COLUMN_STORE,
        r"isa::sync_warps<warps>\(warp_ / warps\);",
        "isa::sync_warp();",
        "changed between a tma_store and its wait",
    ),
    "pooled buffer reused early": Bug(
        SWAPPED,
        COLUMN_STORE,
        r"drain\(\);",
        symptom="changed between a tma_store and its wait",
    ),
    "missing cluster barrier": Bug(
        CLUSTERED,
        "kernels/wgmma_gemm.cuh",
        r"isa::sync_cluster\(\);",
        symptom="uninitialised or overwritten",
    ),
}


def symptoms(kernel, ptx_folder):
    """What goes wrong, in each order of threads, on a ragged product that laps every ring."""
    random = np.random.default_rng(0)
    a = random.integers(-128, 128, (150, 1296), np.int8)
    b = random.integers(-128, 128, (136, 1296), np.int8).T
    expected = a.astype(np.int64) @ b
    seen = []
    for reverse in (False, True):
        try:
            result = pycutlass.gemm(a, b, kernel=kernel, device=EmulatorDriver(reverse, ptx_folder))
        except DeviceError as error:
            seen.append(str(error))
        else:
            if not np.array_equal(result, expected):
                seen.append(WRONG_ANSWER)
    return seen


@pytest.fixture
def ptx_copy(tmp_path):
    return shutil.copytree(PTX_FOLDER, tmp_path / "ptx")


@pytest.mark.parametrize("kernel", sorted({bug.kernel for bug in BUGS.values()}))
def test_an_unpatched_copy_is_right(kernel, ptx_copy):
    assert symptoms(kernel, ptx_copy) == []


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_caught(bug, ptx_copy):
    path = ptx_copy / bug.file
    text = path.read_text()
    matches = list(re.finditer(bug.pattern, text))
    assert matches, f"{bug.file} has changed, so this bug needs a new pattern"
    last = matches[-1]
    path.write_text(text[: last.start()] + last.expand(bug.replacement) + text[last.end() :])
    seen = symptoms(bug.kernel, ptx_copy)
    assert any(re.search(bug.symptom, symptom) for symptom in seen), seen
