"""The values of `pycutlass validate`'s flags. Each parser raises ValueError with the cure."""

import re

from pycutlass.validation.examination import check_names
from pycutlass.validation.settings import STAGES, matches

RANDOM_SM = "random"
EMULATOR = "emulator"
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?([a-z%]*)")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1, "mb": 10**6, "gb": 10**9, "mib": 2**20, "gib": 2**30}
_LONGEST_SECONDS, _MOST_BYTES = 365 * 86400, 2**50


def _amount(text: str) -> tuple[float, str]:
    match = _AMOUNT.fullmatch(text.lower())
    return (float(match[1]), match[2]) if match else (0, "")


def seconds(text: str) -> float:
    number, unit = _amount(text)
    if not 0 < (total := number * _SECONDS.get(unit, 0)) <= _LONGEST_SECONDS:
        raise ValueError(f"{text!r} is not a time from above 0 to a year, such as 30s, 10m or 2h")
    return total


def memory(text: str) -> dict[str, float]:
    """The field of Settings that it sets."""
    number, unit = _amount(text)
    if unit == "%" and 0 < number < 100:
        return {"memory_share": number / 100}
    if 1 <= (size := number * _BYTES.get(unit, 0)) <= _MOST_BYTES:
        return {"memory_bytes": int(size)}
    raise ValueError(f"{text!r} is neither a share below 100%, such as 90%, nor a size like 8GiB")


def faulty_sm(text: str) -> str:
    if not re.fullmatch(f"[0-9]{{1,4}}|{RANDOM_SM}", text):
        raise ValueError(f"{text!r} is neither an SM's number nor {RANDOM_SM!r}")
    return text


def devices(text: str) -> list[str]:
    """Ordinals as digits, and the emulator by name so that it can be refused with a reason."""
    names = ["0" if name == "cuda" else name.removeprefix("cuda:") for name in text.split(",")]
    if not all(re.fullmatch(f"[0-9]{{1,4}}|{EMULATOR}", name) for name in names):
        raise ValueError(f"{text!r} is not a list of GPUs, such as cuda:0 or 0,2")
    return names


def pattern(text: str) -> str:
    if not any(matches(text, name) for name in check_names([text])):
        raise ValueError(f"{text!r} matches no check; use {', '.join(STAGES)}, or see --list")
    return text
