"""What the planner promises, whichever tiling it picks."""

from dataclasses import replace

import numpy as np
import pytest
from cards import CARDS, planned_for, problem_for

from pycutlass.model.types import INPUT_TYPES, accumulator_type, parse_type
from pycutlass.model.view import View, round_up
from pycutlass.planning.catalog import TILED, TILINGS, parse_choice, spec_of
from pycutlass.planning.choose import rank
from pycutlass.planning.signature import Layout, Signature
from pycutlass.planning.tiling import Choice
from pycutlass.runtime.executable import scratch_layout

FAMILIES_BY_TYPE = {
    #          sm_75   sm_80   sm_89  sm_90a   sm_120
    "int8": ("simt", "mma", "mma", "wgmma", "mma"),
    "bfloat16": ("simt", "mma", "mma", "wgmma", "mma"),
    "float8_e4m3fn": ("simt", "simt", "mma", "wgmma", "mma"),
    "float32": ("simt", "mma", "simt", "wgmma", "simt"),
    "float64": ("simt", "mma", "mma", "mma", "mma"),
}


@pytest.mark.parametrize("dtype", FAMILIES_BY_TYPE)
def test_a_large_product_gets_the_fastest_unit_that_is_right_for_it(dtype):
    families = tuple(planned_for(arch, dtype)[0].tiling.family for arch in CARDS)
    assert families == FAMILIES_BY_TYPE[dtype]


@pytest.mark.parametrize("order", ["TN", "TT", "NN", "NT"])
@pytest.mark.parametrize(("n", "k"), [(13_653, 4096), (51_865, 1280), (4095, 4095)])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_no_size_or_order_falls_to_a_slower_family(dtype, n, k, order):
    assert planned_for("sm_90a", dtype, 4095, n, k, order)[0].tiling.family == "wgmma"
    assert planned_for("sm_80", dtype, 4095, n, k, order)[0].tiling.family == "mma"


@pytest.mark.parametrize("family", ["simt", "mma", "wgmma"])
def test_a_family_that_is_asked_for_is_used(family):
    assert planned_for("sm_90a", "int8", kernel=family)[0].tiling.family == family


@pytest.mark.parametrize(
    ("arch", "dtype", "kernel", "reason"),
    [
        ("sm_75", "int8", "mma", "needs sm_80"),
        ("sm_80", "float8_e5m2", "mma", "needs sm_89"),
        ("sm_120", "int8", "wgmma", "needs Hopper"),
        ("sm_89", "int8", "wgmma_128x128x128_cooperative", "needs Hopper"),
    ],
)
def test_a_forced_kernel_that_the_card_lacks_is_an_error(arch, dtype, kernel, reason):
    with pytest.raises(ValueError, match=reason):
        planned_for(arch, dtype, kernel=kernel)


def test_every_listed_name_parses_back():
    for tiling in TILINGS:
        for choice in (Choice(tiling), Choice(tiling, True, 12, tiling.can_be_placed)):
            assert parse_choice(choice.name) == choice


@pytest.mark.parametrize("arch", CARDS)
def test_every_kernel_fits_the_card_and_scratch_stays_within_its_bound(arch, random):
    for _ in range(60):
        dtype = parse_type("a", random.choice([dtype.name for dtype in INPUT_TYPES]))
        m, n, k = (int(2 ** random.uniform(0, 15)) for _ in range(3))
        vectors = ("zero_point_a", "zero_point_b")[: random.integers(3) * (dtype.kind in "iu")]
        order = random.choice(["TN", "TT", "NN", "NT"])
        choice, program = planned_for(arch, dtype, m, n, k, order, vectors)
        assert max(step.kernel.shared_bytes for step in program.steps) <= CARDS[arch].shared_bytes

        def padded(rows, columns, element):
            return round_up(rows * round_up(columns * element.itemsize, 128), 256)

        sums = accumulator_type(dtype)
        bound = padded(m, k, dtype) + padded(n, k, dtype)
        if dtype == "float32" and choice.tiling.family == "wgmma":
            bound = sum(padded(rows, 3 * round_up(k, 64) // 2, dtype) for rows in (m, n))
        bound += padded(1, m, sums) + padded(1, n, sums) if vectors else 0
        if choice.slices > 1:
            bound += choice.slices * padded(*((n, m) if choice.swapped else (m, n)), sums)
        assert scratch_layout(program)[1] <= bound, (dtype, m, n, k, order, choice.name)


def test_operands_that_are_read_in_place_need_no_scratch():
    assert not planned_for("sm_90a", "int8")[1].scratch


@pytest.mark.parametrize(("k", "copy_bytes"), [(64, 16), (56, 8), (52, 4)])
def test_no_copy_hangs_over_the_end_of_a_row(k, copy_bytes):
    rows = View("a", np.dtype("int8"), (1, 1, 8, k), (0, 0, 64, 1))
    assert Layout.of(rows).copy_bytes == copy_bytes
    assert Layout.of(replace(rows, is_padded=True)).copy_bytes == 16


@pytest.mark.parametrize(("m", "height"), [(1, 16), (16, 16), (19, 32), (57, 64)])
def test_few_rows_get_a_tile_no_taller_than_they_need(m, height):
    assert planned_for("sm_90a", "int8", m, 28672, 4096)[0].tiling.m <= height


def test_the_retired_suffix_is_accepted_and_changes_nothing():
    name = "wgmma_128x256x128_cooperative_cluster2x1{}_swapped_placed"
    assert parse_choice(name.format("_balanced")).name == name.format("")


@pytest.mark.parametrize("shape", [(256, 512, 7680), (131, 768, 10_752), (4, 768, 6656)])
def test_a_deep_product_with_a_small_result_is_split(shape):
    assert planned_for("sm_90a", "bfloat16", *shape)[0].slices > 1


def test_narrow_tiles_are_placed_unless_the_product_is_too_short_to_wait():
    assert planned_for("sm_90a", "bfloat16", 1500, 1280, 8192)[0].placed
    assert not planned_for("sm_90a", "bfloat16", 1500, 1280, 256)[0].placed


@pytest.mark.parametrize(
    ("kernel", "producers"),
    [
        ("16x32x256_solo", 2),
        ("64x32x256_solo", 2),
        ("64x48x256_solo", 1),
        ("16x16x256_solo_cluster2x1", 1),
    ],
)
def test_only_small_single_tiles_get_a_second_producer(kernel, producers):
    _, program = planned_for("sm_90a", "int8", kernel=f"wgmma_{kernel}")
    assert dict(program.steps[0].kernel.constants)["producers"] == producers


@pytest.mark.parametrize(("fitting", "is_picked"), [(30, True), (8, False)])
def test_clusters_of_four_are_picked_only_if_the_driver_says_that_they_fit(fitting, is_picked):
    card = replace(CARDS["sm_90a"], clusters_of_four=fitting)
    best = rank(problem_for("bfloat16", 768, 512, 4096), card)[0]
    assert (best.tiling.cluster == (4, 1)) == is_picked


@pytest.mark.parametrize("sms", [132, 114])
def test_what_depends_on_the_layout_of_gpcs_is_offered_only_where_that_is_known(sms):
    problem = planned_for("sm_90a", "bfloat16", 768, 512, 4096)[1].steps[0].problem
    ranked = rank(problem, replace(CARDS["sm_90a"], sm_count=sms))
    kinds = {(max(choice.tiling.cluster), choice.placed) for choice in ranked}
    everywhere = {(1, False), (1, True), (2, False), (4, False)}
    assert kinds - everywhere == ({(2, True), (4, True)} if sms == 132 else set())


@pytest.mark.parametrize(
    ("n", "k", "blocks"), [(10_240, 3072, 1), (10_240, 2048, 2), (8000, 3072, 2), (20_000, 3072, 2)]
)
def test_long_blocks_that_nearly_fill_the_card_get_an_sm_each(n, k, blocks):
    _, program = planned_for("sm_90a", "int8", 7, n, k, kernel="wgmma_16x80x256_solo")
    assert dict(program.steps[0].kernel.constants)["blocks_per_sm"] == blocks


def test_every_listed_tall_wgmma_tile_has_a_ring_of_four_stages_or_more():
    signature = Signature.of(problem_for("bfloat16"))
    tilings = [tiling for tiling in TILED if tiling.family == "wgmma" and tiling.m >= 64]
    tilings = [tiling for tiling in tilings if not tiling.converts_weights]
    assert min(spec_of(tiling, signature, CARDS["sm_90a"]).stages for tiling in tilings) >= 4


@pytest.mark.parametrize(
    ("tile", "ring"), [("128x128", (6, 4096)), ("128x192", (5, 2048)), ("128x256", (4, 4096))]
)
def test_staging_is_halved_only_for_a_fifth_stage(tile, ring):
    _, program = planned_for("sm_90a", "bfloat16", kernel=f"wgmma_{tile}x128_cooperative")
    constants = dict(program.steps[0].kernel.constants)
    assert (constants["stages"], constants["staging_bytes"]) == ring
