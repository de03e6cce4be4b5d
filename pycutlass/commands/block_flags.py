"""`--block-a` and `--block-b`, which `gemm`, `bench` and `tune` share."""

from collections.abc import Callable
from typing import Any

import click

from pycutlass.model.problem import LARGEST_DIMENSION


def block_option(side: str) -> Callable[[Any], Any]:
    return click.option(
        f"--block-{side}",
        type=click.IntRange(1, LARGEST_DIMENSION),
        nargs=2,
        metavar="ROWS COLUMNS",
        help=f"That many of {side.upper()}'s values share a scale.",
    )
