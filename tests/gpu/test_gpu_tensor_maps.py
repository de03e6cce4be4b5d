"""A replay writes addresses into tensor maps itself. The driver must agree."""

import pytest

from pycutlass.runtime.driver import PixelWalk, TensorMapShape

WALK = PixelWalk((-1, -1), (-1, -1), (2, 2))


@pytest.mark.parametrize(
    "shape",
    [
        TensorMapShape(2, (64, 9, 1, 1), (128, 0, 0), (64, 8)),
        TensorMapShape(4, (4096, 4096, 3, 1), (2**14, 2**26, 0), (32, 128), round_to_tf32=True),
        TensorMapShape(1, (64, 56, 56, 8), (64, 3584, 200_704), (64, 128), walk=WALK),
    ],
)
def test_only_the_first_word_depends_on_the_address(gpu, hopper_gpu, torch, shape):
    memory = torch.empty(2**28, dtype=torch.int8, device="cuda")
    with gpu.activated():
        rest = gpu.encode_tensor_map(shape, 1 << 20)[8:]
        for address in (memory.data_ptr() + offset for offset in (0, 16, 48, 2**21 - 16)):
            assert gpu.encode_tensor_map(shape, address) == address.to_bytes(8, "little") + rest
