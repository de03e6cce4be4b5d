"""Tokens sorted by expert, and the experts' results summed for each token."""

from typing import Any, NamedTuple

import torch


class Routes(NamedTuple):
    """A token has a row for each of its experts, and the rows are sorted by expert."""

    ends: Any  # of each expert's rows
    tokens: Any  # of each row
    experts: Any  # of each row
    places: Any  # each token's rows


def route(choices: Any, count: int) -> Routes:
    """A choice past the last expert has a row after the last end, whose result is zeros."""
    # A radix sort takes a pass for each byte.
    narrow = torch.uint8 if count < 256 else torch.int32
    experts, slots = choices.flatten().to(narrow).sort(stable=True)
    every = torch.arange(count, dtype=narrow, device=choices.device)
    ends = torch.searchsorted(experts, every, right=True, out_int32=True)
    places = torch.empty_like(slots).scatter_(
        0, slots, torch.arange(len(slots), device=slots.device)
    )
    return Routes(ends, slots // choices.shape[1], experts, places.view(choices.shape))


def combined(rows: Any, places: Any, weights: Any) -> Any:
    if torch.compiler.is_compiling() or (torch.is_grad_enabled() and weights.requires_grad):
        return (rows[places].float() * weights[..., None]).sum(dim=1).to(rows.dtype)
    weights = weights.to(rows.dtype)
    return torch.nn.functional.embedding_bag(places, rows, mode="sum", per_sample_weights=weights)
