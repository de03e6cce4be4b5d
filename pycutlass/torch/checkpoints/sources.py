"""Which of a checkpoint's tensors belong to which of a model's layers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, rename_source_key

from pycutlass.torch.experts import ROLES, holds_experts

_STACKS = {"gate_up_proj": ROLES[:2], "down_proj": ROLES[2:]}  # transformers' parameters


class Source(NamedTuple):
    """A layer's tensors, or one expert's part of them."""

    name: str  # in the files
    keys: dict[str, str]  # by their last word
    expert: int | None = None
    half: int | None = None  # of a float `gate_up_proj`


def sources_in(keys: Iterable[str], model: Any, key_mapping: Any) -> dict[str, list[Source]]:
    """By our layers' names. Any that transformers must rearrange are under the empty name."""
    transforms = get_model_conversion_mapping(model, key_mapping)
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    renamings = [each for each in transforms if not isinstance(each, WeightConverter)]
    places = {it: place for each in converters for place, it in enumerate(each.source_patterns)}
    experts = {name for name, module in model.named_modules() if holds_experts(module)}
    known = model.state_dict() | {f"{it}.{role}.weight": True for it in experts for role in ROLES}

    def renamed(key: str) -> tuple[str, str, str | None]:
        key, pattern = rename_source_key(key, renamings, converters, model.base_model_prefix, known)
        owner, _, last = key.rpartition(".")
        return owner, last, pattern

    by_name: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        name, _, last = key.rpartition(".")
        by_name[name][last] = key
    sources = defaultdict(list)
    for name, own in by_name.items():
        for stack in own.keys() & _STACKS:
            owner, _, pattern = renamed(own[stack])
            for half, role in enumerate(_STACKS[stack] * (owner in experts and not pattern)):
                part = half if stack == "gate_up_proj" else None
                sources[f"{owner}.{role}"].append(Source(name, {"weight": own[stack]}, half=part))
        owner, last, pattern = renamed(f"{name}.weight")
        if pattern and owner in experts and (index := re.search(r"\.(\d+)\.\w+$", name)):
            role = _STACKS[last][places[pattern]]
            sources[f"{owner}.{role}"].append(Source(name, own, int(index[1])))
        else:
            sources["" if pattern or last != "weight" else owner].append(Source(name, own))
    return sources


def experts_names(model: Any) -> Mapping[str, str]:
    """What this kind of model's files call each role, if they have a layer for each expert.

    Mixtral's have w1, w3 and w2.
    """
    names: dict[str, str] = {}
    for each in get_model_conversion_mapping(model):
        roles = _STACKS.get(re.split(r"\W", each.target_patterns[0].rstrip("$"))[-1], ())
        found = [re.search(r"\*\W+(\w+)\W+weight", pattern) for pattern in each.source_patterns]
        if len(found) == len(roles):
            names |= {role: match[1] for role, match in zip(roles, found, strict=True) if match}
    return names if len(names) == len(ROLES) else {}
