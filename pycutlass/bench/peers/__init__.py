"""The libraries that pycutlass races, as far as they are installed."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pycutlass.bench.case import Case
from pycutlass.bench.operands import OperandSet
from pycutlass.bench.race import Candidate, Entrant
from pycutlass.bench.rig import Rig

PEERS = {"cublaslt": "cuBLASLt", "pytorch": "PyTorch", "triton": "Triton"}


class Peer(Protocol):
    version: str

    def candidates(self, case: Case, example: OperandSet) -> Sequence[Candidate]:
        """Its ways to do the product. It raises Refusal if it has none."""


def _attempt(provider: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except Exception as error:
        warnings.warn(f"{provider} is left out: {error}", stacklevel=1)
        return None


def load_peers(
    rig: Rig, names: Sequence[str], cases: Sequence[Case]
) -> tuple[list[Entrant], dict[str, str]]:
    """The entrants, and their versions."""

    def load_triton() -> Peer:
        require_torch()
        from pycutlass.bench.peers.triton_peer import TritonPeer

        return TritonPeer(rig.driver.info, cases, fused="triton" in names)

    def load_cublaslt() -> Peer:
        from pycutlass.bench.peers.cublaslt import CublasLtPeer

        return CublasLtPeer(rig, triton)

    def load_pytorch() -> Peer:
        require_torch()
        from pycutlass.bench.peers.pytorch import PyTorchPeer

        return PyTorchPeer(triton)

    def require_torch() -> None:
        if not rig.has_torch:
            raise ImportError("PyTorch with CUDA is not installed")

    # Triton races on w8a8 only, where it also gives the others their second pass.
    needs_triton = names and any(case.is_w8a8 for case in cases)
    triton = _attempt("Triton", load_triton) if needs_triton else None
    loaders = {"cublaslt": load_cublaslt, "pytorch": load_pytorch, "triton": lambda: triton}
    loaded = {PEERS[name]: _attempt(PEERS[name], loaders[name]) for name in names}
    peers: dict[str, Peer] = {provider: peer for provider, peer in loaded.items() if peer}
    entrants = [Entrant(provider, peer.candidates) for provider, peer in peers.items()]
    return entrants, {provider: peer.version for provider, peer in peers.items()}
