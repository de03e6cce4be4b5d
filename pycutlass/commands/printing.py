"""What the commands' reports have in common: plain columns, and versioned JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import click

from pycutlass.model.device import DeviceInfo

# Adding a key keeps the version. Removing one, or changing its meaning, raises it.
FORMAT_VERSION = 1

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def echo_json(record: Mapping[str, Any]) -> None:
    click.echo(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2))


def device_record(device: DeviceInfo) -> dict[str, Any]:
    return {
        "label": device.label,
        "name": device.name,
        "arch": device.arch,
        "emulated": device.emulated,
    }


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Columns that are never wrapped or cut, so that a name or a path can be copied or grepped."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
