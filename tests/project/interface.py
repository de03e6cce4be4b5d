"""What programs can rely on, as JSON. At each release, run this to write samples/interface.json."""

import inspect
import json
from importlib.util import find_spec

import click
from click.testing import CliRunner

import pycutlass
from pycutlass.commands.main import main


def parameters(function):
    """Each one's kind and default, and its position if it can be passed by position."""
    return {
        name: [item.kind.name, None if item.kind == item.KEYWORD_ONLY else at, repr(item.default)]
        for at, (name, item) in enumerate(inspect.signature(function).parameters.items())
    }


def functions(module):
    members = {name: getattr(module, name) for name in module.__all__}
    members |= {
        f"{name}.from_float": item.from_float
        for name, item in members.items()
        if hasattr(item, "from_float")
    }
    return {
        name: "class" if inspect.isclass(item) and issubclass(item, Exception) else parameters(item)
        for name, item in members.items()
    }


def flags():
    return {
        name: sorted(
            flag
            for parameter in command.params
            if isinstance(parameter, click.Option)
            for flag in (*parameter.opts, *parameter.secondary_opts)
        )
        for name, command in main.commands.items()
    }


def kernels():
    listing = CliRunner().invoke(main, ["kernels", "--device", "emulator", "--json"])
    return {item["name"]: " ".join(item["types"]) for item in json.loads(listing.stdout)["kernels"]}


def operators():
    import torch

    import pycutlass.torch  # noqa: F401

    names = ("gemm", "gated_gemm", "grouped_gemm", "conv2d", "quantize")
    return {name: str(getattr(torch.ops.pycutlass, name).default._schema) for name in names}


if __name__ == "__main__":
    assert find_spec("torch"), "the operators are part of the interface"
    record = {
        "functions": functions(pycutlass),
        "operators": operators(),
        "torch": functions(pycutlass.torch),
        "flags": flags(),
        "kernels": kernels(),
    }
    print(json.dumps(record, indent=1))
