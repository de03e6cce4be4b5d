"""How many blocks a wgmma kernel starts, and whose work each one does."""

import pytest
from cards import CARDS, planned_for
from support import assert_equal, operands, product

from pycutlass import gemm
from pycutlass.planning.placement import order_of_places
from pycutlass.planning.steps import ProductStep
from pycutlass.planning.strips import Strips, cut_strips
from pycutlass.runtime.executable import launcher_for


class Card:
    """A launch of its is only whether that may start early."""

    info = CARDS["sm_90a"]

    def prepare(self, source, blocks, starts_early):
        return starts_early

    def encode_tensor_map(self, shape, base):
        return bytes(128)


def packed_for(kernel, m, n, k=4096):
    (step,) = planned_for("sm_90a", "int8", m, n, k, kernel=kernel)[1].steps
    return launcher_for(step, Card()).pack()


def test_a_grid_is_the_smallest_that_takes_no_more_waves():
    assert packed_for("wgmma_128x256x128_cooperative", 4096, 4096).blocks == 128
    assert packed_for("wgmma_128x256x128_cooperative_cluster2x1", 4096, 1280).blocks == 80
    assert packed_for("wgmma_64x64x128_solo_cluster4x1", 256, 31 * 64).blocks == 64


def test_small_blocks_that_nearly_fill_the_card_hold_the_other_places():
    assert packed_for("wgmma_16x48x256_solo", 1, 6144).blocks == 132
    assert packed_for("wgmma_16x48x256_solo", 1, 480).blocks == 10


def test_idle_blocks_leave_the_result_alone(hopper, random):
    a, b = operands(random, 3, 32 * (hopper.info.sm_count - 1), 300)
    assert_equal(gemm(a, b, kernel="wgmma_16x32x256_solo", device=hopper), product(a, b))


@pytest.mark.parametrize("placed", [False, True])
def test_only_a_placed_kernel_trades_places_and_waits_for_an_idle_gpu(placed):
    packed = packed_for("wgmma_128x128x128_cooperative" + "_placed" * placed, 1024, 2048)
    placement = packed.block.placement
    assert packed.launch == (not placed)
    assert placement.is_used == placed
    assert len(set(placement.places)) == (128 if placed else 1)


@pytest.mark.parametrize(
    ("kernel", "k", "starts_early"),
    [
        ("mma_128x128x128_warp64x64", 4096, True),
        ("mma_128x128x128_warp64x64_split2", 4096, False),
        ("mma_128x128x128_warp64x64", 4097, False),  # after a repack
        ("wgmma_64x64x256_solo_split2", 4097, True),
    ],
)
def test_blocks_that_could_pile_up_on_a_few_sms_do_not_start_early(kernel, k, starts_early):
    steps = planned_for("sm_90a", "int8", 512, 512, k, kernel=kernel)[1].steps
    (step,) = (each for each in steps if isinstance(each, ProductStep))
    assert launcher_for(step, Card()).pack().launch == starts_early


def test_every_place_is_taken_once(random):
    for _ in range(300):
        cluster = [(1, 1), (2, 1), (1, 2), (4, 1)][random.integers(4)]
        clusters = int(random.integers(1, 144 // max(cluster) + 1))
        extents, block = random.integers(1, 9000, 2).tolist(), random.integers(64, 257, 2).tolist()
        strips = cut_strips(extents, 8192, block, cluster, clusters, 50 << 20)
        order = order_of_places(clusters, strips, block, max(cluster))
        assert sorted(order) == list(range(clusters))


def test_sixteen_blocks_in_a_row_get_a_square_of_tiles():
    order = order_of_places(128, Strips((8, 16), side=1, width=16), (128, 128), 1)
    for first in range(0, 128, 16):
        rows, columns = zip(
            *(divmod(place, 16) for place in order[first : first + 16]), strict=True
        )
        assert (max(rows) - min(rows), max(columns) - min(columns)) == (3, 3)


@pytest.mark.parametrize(
    ("placed", "m", "width"), [(True, 1792, 14), (False, 1792, 7), (True, 3584, 7)]
)
def test_a_lone_wave_of_placed_blocks_is_one_strip(placed, m, width):
    packed = packed_for("wgmma_128x80x128_cooperative" + "_placed" * placed, m, 677, 14336)
    assert packed.block.raster.strip_width.value == width


def test_pairs_that_are_dealt_to_one_gpc_get_neighbouring_tiles():
    order = order_of_places(66, Strips((6, 11), side=1, width=11), (128, 128), 2)
    assert [order[pair] for pair in (4, 12, 20, 28, 36, 43, 50, 57, 64)] == list(range(9))


def test_fours_are_dealt_to_the_gpcs_from_the_first_one_on():
    order = order_of_places(30, Strips((2, 15), side=1, width=15), (64, 80), 4)
    assert [order[four] for four in (0, 8, 16, 23, 1)] == list(range(5))
