"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import interface
import pytest

import pycutlass

RELEASED = json.loads((Path(__file__).parent / "samples" / "interface.json").read_text())


def assert_still_takes_its_arguments(module, released):
    current = interface.functions(module)
    for name, parameters in released.items():
        if parameters == "class":
            assert current[name] == "class"
            continue
        assert {key: current[name].get(key) for key in parameters} == parameters, name
        added = [current[name][key] for key in current[name].keys() - parameters.keys()]
        assert not any("_empty" in default for *_, default in added), name


def test_functions():
    assert_still_takes_its_arguments(pycutlass, RELEASED["functions"])


def test_layers_and_operators():
    torch = pytest.importorskip("torch")
    assert_still_takes_its_arguments(pycutlass.torch, RELEASED["torch"])
    current = interface.operators()
    for name, schema in RELEASED["operators"].items():
        released = torch._C.parse_schema(schema)
        assert torch._C.parse_schema(current[name]).is_backward_compatible_with(released), name


def test_flags():
    current = interface.flags()
    for command, flags in RELEASED["flags"].items():
        assert set(flags) <= set(current[command]), command


def test_kernels_keep_their_names_and_types():
    current = interface.kernels()
    for name, types in RELEASED["kernels"].items():
        assert set(types.split()) <= set(current[name].split()), name
