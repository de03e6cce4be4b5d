"""The libraries that pycutlass races, as far as they are installed."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from pycutlass.bench.case import Case
from pycutlass.bench.conv_case import ConvCase
from pycutlass.bench.grouped_case import GroupedCase
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.peers.vllm_peer import VllmPeer, suits_vllm
from pycutlass.bench.race import Candidate, Entrant
from pycutlass.bench.rig import Rig
from pycutlass.bench.workload import Workload

PEERS = {
    "cublaslt": "cuBLASLt",
    "pytorch": "PyTorch",
    "triton": "Triton",
    "vllm": "vLLM",
    "cudnn": "cuDNN-f16",
    "marlin": "Marlin",
    "machete": "Machete",
    "humming": "Humming",
    "deepgemm": "DeepGEMM",
}


class Peer(Protocol):
    version: str

    def candidates(self, case: Any, example: OperandSet) -> Sequence[Candidate]:
        """Its ways to do the work. It raises Refusal if it has none."""


def peers_work(case: Workload) -> Workload:
    """PyTorch has no int8 convolution on a GPU, so its users' choice is float16."""
    return case.in_float16() if isinstance(case, ConvCase) else case


def _attempt(provider: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except Exception as error:
        warnings.warn(f"{provider} is left out: {error}", stacklevel=1)
        return None


def load_peers(
    rig: Rig, names: Sequence[str], cases: Sequence[Workload]
) -> tuple[dict[str, list[Entrant]], dict[str, str]]:
    """The entrants for each of these cases' operations, and their versions."""
    products = [case for case in cases if isinstance(case, Case)]

    def load_triton() -> Peer:
        require_torch()
        from pycutlass.bench.peers.triton_peer import TritonPeer

        return TritonPeer(rig.driver.info, products, fused="triton" in names)

    def load_cublaslt() -> Peer:
        from pycutlass.bench.peers.cublaslt import CublasLtPeer

        return CublasLtPeer(rig, triton)

    def load_pytorch() -> Peer:
        require_torch()
        from pycutlass.bench.peers.pytorch import PyTorchPeer

        return PyTorchPeer(triton)

    def load_vllm() -> Peer | None:
        if not any(map(suits_vllm, products)):
            return None
        require_torch()
        return VllmPeer()

    def load_four_bit(name: str) -> Peer | None:
        if not any(case.is_w4a16 for case in products):
            return None
        require_torch()
        from pycutlass.bench.peers import four_bit

        peer: Peer = getattr(four_bit, f"{PEERS[name]}Peer")()
        return peer

    def load_deepgemm(operation: str) -> Peer | None:
        if not any(case.product.is_block_fp8 for case in cases if case.operation == operation):
            return None
        require_torch()
        from pycutlass.bench.peers.deepgemm import DeepGemmPeer

        return DeepGemmPeer()

    def load_cudnn() -> Peer:
        require_torch()
        from pycutlass.bench.peers.cudnn import CudnnPeer

        return CudnnPeer()

    def load_grouped_mm() -> Peer:
        require_torch()
        from pycutlass.bench.peers.grouped_mm import GroupedMmPeer

        return GroupedMmPeer()

    def require_torch() -> None:
        if not rig.has_torch:
            raise ImportError("PyTorch with CUDA is not installed")

    # Triton races on w8a8 only, where it also gives the others their second pass.
    needs_triton = names and any(case.is_w8a8 for case in products)
    triton = _attempt("Triton", load_triton) if needs_triton else None
    loaders: dict[tuple[str, str], Callable[[], Any]] = {
        (Case.operation, "cublaslt"): load_cublaslt,
        (Case.operation, "pytorch"): load_pytorch,
        (Case.operation, "triton"): lambda: triton,
        (Case.operation, "vllm"): load_vllm,
        (ConvCase.operation, "cudnn"): load_cudnn,
        (GroupedCase.operation, "pytorch"): load_grouped_mm,
        **{
            (Case.operation, name): partial(load_four_bit, name)
            for name in ("marlin", "machete", "humming")
        },
        **{
            (each, "deepgemm"): partial(load_deepgemm, each)
            for each in (Case.operation, GroupedCase.operation)
        },
    }
    entrants: dict[str, list[Entrant]] = {case.operation: [] for case in cases}
    versions = {}
    for operation, entered in entrants.items():
        for name in names:
            load, provider = loaders.get((operation, name)), PEERS[name]
            if load and (peer := _attempt(provider, load)):
                entered.append(Entrant(provider, peer.candidates))
                versions[provider] = peer.version
    return entrants, versions
