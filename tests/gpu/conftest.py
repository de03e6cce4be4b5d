import pytest

_CYCLES = 500_000_000  # a quarter of a second or more


@pytest.fixture(autouse=True)
def _needs_a_gpu(gpu):
    pass


@pytest.fixture
def hopper_gpu(gpu):
    if gpu.info.capability != 90:
        pytest.skip("needs Hopper")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    torch.manual_seed(0)
    yield torch
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def to_gpu(torch):
    """NumPy arrays as tensors with the same strides, ready for every stream."""

    def convert(*arrays):
        tensors = [torch.from_numpy(array).cuda() for array in arrays]
        torch.cuda.synchronize()
        return tensors

    return convert


@pytest.fixture
def random_bytes(torch):
    return lambda *shape: torch.randint(-128, 128, shape, dtype=torch.int8, device="cuda")


@pytest.fixture
def stall(torch):
    """Keeps a stream busy for a while. Returns an event that marks the end of that."""

    def keep_busy(stream):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(_CYCLES)
        return stream.record_event()

    return keep_busy


@pytest.fixture
def gpuarray():
    pytest.importorskip("pycuda.autoprimaryctx")
    return pytest.importorskip("pycuda.gpuarray")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plugin")
    return jax
