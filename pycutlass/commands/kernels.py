"""`pycutlass kernels`"""

import warnings
from typing import Any

import click

from pycutlass.commands.printing import aligned, device_record, echo_json, json_option
from pycutlass.model.device import DeviceInfo
from pycutlass.model.errors import EmulatorWarning
from pycutlass.model.types import HALVES, INPUT_TYPES, INT4
from pycutlass.planning.catalog import MOST_SLICES, TILINGS
from pycutlass.planning.choose import objection_to_type
from pycutlass.planning.tiling import Tiling
from pycutlass.runtime.devices import emulator_driver, requested_device, resolve_device

_OPT_INS = {"allow_tf32": "*", "fast_accum": "+"}
_LEGEND = f"""\
* only with allow_tf32    + only with fast_accum    A narrow weight has 4 or 8 bits.

Pass a name, or its family (simt, mma or wgmma), as --kernel or kernel=. A name gives the block's
tile: rows x columns x bytes of K. These suffixes may follow it, in this order:
  _swapped   computes the transposed product, so that the tile's rows run along N
  _splitN    cuts K into N slices (2 to {MOST_SLICES}) and adds their sums in a fixed order
  _placed    (not solo, but for cluster4x1) gives neighbouring tiles to the SMs of one GPC"""


@click.command()
@click.option("--device", metavar="NAME", help="cuda, cuda:N or emulator.")
@json_option
def kernels(device: str | None, as_json: bool) -> None:
    """List the kernels, their types, and which run on this device."""
    with warnings.catch_warnings(action="ignore", category=EmulatorWarning):
        here = resolve_device(requested_device(device)).info
    records = [describe_kernel(tiling, here) for tiling in TILINGS]
    if as_json:
        echo_json({"device": device_record(here), "kernels": records})
        return
    heading = ("kernel", "operand types", f"runs on {here.label} ({here.name})")
    click.echo(f"{aligned([heading, *map(_row, records)])}\n\n{_LEGEND}")


def describe_kernel(tiling: Tiling, device: DeviceInfo) -> dict[str, Any]:
    """The planner's own rules are asked, so this cannot disagree with gemm."""
    most_capable = emulator_driver().info
    needs, weight = {}, INT4 if tiling.converts_weights else None
    for dtype in HALVES if tiling.converts_weights else INPUT_TYPES:
        for opt_in in (None, *_OPT_INS):
            if objection_to_type(tiling, dtype, opt_in, most_capable, weight) is None:
                needs[dtype] = opt_in
                break
    objections = {
        dtype.name: objection_to_type(tiling, dtype, needs[dtype], device, weight)
        for dtype in needs
    }
    return {
        "name": tiling.name,
        "family": tiling.family,
        "types": list(objections),
        "narrow_weights": tiling.converts_weights,
        "needs": {dtype.name: opt_in for dtype, opt_in in needs.items() if opt_in},
        "runs_here": None in objections.values(),
        "refused_here": {name: reason for name, reason in objections.items() if reason},
    }


def _row(record: dict[str, Any]) -> tuple[str, str, str]:
    types = (_short(name) + _OPT_INS.get(record["needs"].get(name), "") for name in record["types"])
    refused = record["refused_here"]
    if not record["runs_here"]:
        verdict = f"no: {next(iter(refused.values()))}"
    else:
        verdict = f"yes, but not {' '.join(map(_short, refused))}" if refused else "yes"
    return (
        record["name"],
        " ".join(types) + ", by a narrow weight" * record["narrow_weights"],
        verdict,
    )


def _short(type_name: str) -> str:
    """e4m3 and e5m2, which --dtype accepts too."""
    return type_name.removeprefix("float8_").removesuffix("fn")
