"""`pycutlass gemm`"""

from typing import Any

import click
from click.core import ParameterSource

from pycutlass.commands.array_files import RESULT_NAME, ArrayFile, check_destination, write_array
from pycutlass.commands.block_flags import block_option
from pycutlass.commands.exit_codes import CHECK_FAILED
from pycutlass.commands.gemm.operands import Matrix, Source, drawn, plan_operands, read_matrix
from pycutlass.commands.gemm.run import as_record, as_text, run_product
from pycutlass.commands.printing import echo_json, json_option
from pycutlass.commands.random_arrays import RandomArray
from pycutlass.model.formulate.formula import ACTIVATIONS
from pycutlass.model.formulate.options import Options
from pycutlass.model.problem import LARGEST_DIMENSION
from pycutlass.model.types import (
    COMPLEXES,
    INPUT_TYPES,
    NIBBLES,
    RESULT_TYPES,
    list_names,
    parse_type,
)

_FILE = Source("file", file=True)
_NUMBER = Source("number", number=True)
_ONE_VALUE = Source("number|file", number=True, file=True)
_VALUES = Source("values", number=True, file=True, random=True)
_SIZE: dict[str, Any] = {"type": click.IntRange(0, LARGEST_DIMENSION), "metavar": "SIZE"}
_ONLY_FOR_RANDOM = ("m", "n", "k", "batch", "dtype", "dtype_b")
_FOUR_BITS = tuple(dtype.name for dtype in NIBBLES)

_HELP = f"""Multiply two arrays, check the result against NumPy, and time the kernel.

\b
  acc = (A - zero_point_a) @ (B - zero_point_b)
  y   = activation(alpha * scale_a * scale_b * acc + beta * c + bias)
  d   = convert(y / out_scale) + out_zero_point

A, B and each FILE are .npy, .npz[:name] or .safetensors[:name]. Without A and B, the operands are
random. VALUES is a number, a FILE, or the word 'random'. A TYPE is one of
{list_names((*INPUT_TYPES, *COMPLEXES))}; a result may also be
{list_names(dtype for dtype in RESULT_TYPES if dtype not in INPUT_TYPES)}. Beside a 16-bit A,
B may have 8 bits, or hold one code of int4 or uint4 in each byte.

\b
  pycutlass gemm --m 512 --n 512 --k 512 --dtype int8
  pycutlass gemm x.npy model.safetensors:fc.weight --transpose-b --bias b.npy -o y.npy
"""


class _Operand(click.Argument):
    """The usage line's brackets are not part of its name."""

    def get_error_hint(self, ctx: click.Context | None) -> str:
        return repr(str(self.name).upper())


@click.command(help=_HELP, short_help="Multiply files or random arrays, checked and timed.")
@click.argument("a", cls=_Operand, type=_FILE, required=False, metavar="[A")
@click.argument("b", cls=_Operand, type=_FILE, required=False, metavar="B]")
@click.option("--m", **_SIZE, default=512, help="Rows of a random A; 512 by default.")
@click.option("--n", **_SIZE, default=512, help="Columns of a random B; 512 by default.")
@click.option("--k", **_SIZE, default=512, help="Length of each sum; 512 by default.")
@click.option("--batch", **_SIZE, help="Make random A and B stacks of this many matrices.")
@click.option("--dtype", metavar="TYPE", default="int8", help="Of random A and B; int8 by default.")
@click.option("--dtype-b", metavar="TYPE", help="Of a random B; or int4 or uint4, for any B.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="SEED", help="0 by default.")
@click.option("--transpose-a", is_flag=True, help="A is stored K by M (column-major).")
@click.option("--transpose-b", is_flag=True, help="B is stored N by K, as a linear layer's is.")
@click.option("--c", type=_VALUES, help="Added to the product; it broadcasts to the result.")
@click.option("--alpha", type=_NUMBER, help="Multiplies the product.")
@click.option("--beta", type=_NUMBER, help="Multiplies c.")
@click.option("--scale-a", type=_VALUES, help="One value, or one a row.")
@click.option("--scale-b", type=_VALUES, help="One value, or one a column.")
@block_option("a")
@block_option("b")
@click.option("--zero-point-a", type=_VALUES, help="One integer, or one a row.")
@click.option("--zero-point-b", type=_VALUES, help="One integer, or one a column.")
@click.option("--bias", type=_VALUES, help="One value, or one a column.")
@click.option("--activation", metavar="NAME", help=f"One of {', '.join(ACTIVATIONS)}.")
@click.option("--out-scale", type=_ONE_VALUE, help="Divides the result before it is converted.")
@click.option("--out-zero-point", type=_ONE_VALUE, help="Added to an integer result.")
@click.option("--out-dtype", metavar="TYPE", help="The result's type.")
@click.option("--allow-tf32", is_flag=True, help="Let tensor cores round float32 operands.")
@click.option("--fast-accum", is_flag=True, help="Sum float8 products faster and less precisely.")
@click.option("--batch-invariant", is_flag=True, help="Give a row the same bits at any M.")
@click.option("--kernel", metavar="NAME", help="A family or a name from `pycutlass kernels`.")
@click.option("--device", metavar="NAME", help="cuda, cuda:N or emulator.")
@click.option("-o", "--output", type=_FILE, help="Write the result here, if it passes the check.")
@json_option
@click.pass_context
def gemm(
    context: click.Context, /, seed: int, output: ArrayFile | None, as_json: bool, **given: Any
) -> None:
    if output and output.name is not None:
        raise click.UsageError(f"--output takes no ':name'; its one array is named {RESULT_NAME!r}")
    a, b = _file_matrices(context, given) if given["a"] else _random_matrices(given)
    options = {name: given[name] for name in Options._fields if name in given}
    if given["dtype_b"] in _FOUR_BITS:
        options["weight_dtype"] = given["dtype_b"]
    not_epilogue = {"a", "b", "transpose_a", "transpose_b", *_ONLY_FOR_RANDOM, *options}
    sources = {
        name: value
        for name, value in given.items()
        if name not in not_epilogue and value is not None
    }
    operands, call = plan_operands(a, b, sources, options)
    if output:
        inputs = (value for value in given.values() if isinstance(value, ArrayFile))
        check_destination(output, call.result_type, inputs)

    outcome = run_product(call, drawn(operands, seed), options)
    written = None
    if output and outcome.verdict.passed:
        write_array(output, outcome.result)
        written = click.format_filename(output.path)
    if as_json:
        echo_json(as_record(outcome, written))
    else:
        click.echo(as_text(outcome, written))
    if not outcome.verdict.passed:
        unwritten = f", so {output.path} was not written" if output else ""
        click.echo(f"error: the result failed its check{unwritten}", err=True)
        context.exit(CHECK_FAILED)


def _file_matrices(context: click.Context, given: dict[str, Any]) -> tuple[Matrix, Matrix]:
    if given["b"] is None:
        raise click.UsageError("B is missing; give two files, or none for random operands")
    for name in _ONLY_FOR_RANDOM:
        are_codes = name == "dtype_b" and given[name] in _FOUR_BITS
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT and not are_codes:
            raise click.UsageError(
                f"--{name.replace('_', '-')} is for random operands; "
                "files bring their own shapes and types"
            )
    return (
        read_matrix(given["a"], given["transpose_a"]),
        read_matrix(given["b"], given["transpose_b"]),
    )


def _random_matrices(given: dict[str, Any]) -> tuple[Matrix, Matrix]:
    batch = () if given["batch"] is None else (given["batch"],)
    a_type = parse_type("--dtype", given["dtype"])
    b_type = parse_type("--dtype-b", given["dtype_b"] or a_type)
    for flag, dtype, allowed in (
        ("--dtype", a_type, (*INPUT_TYPES, *COMPLEXES)),
        ("--dtype-b", b_type, (*INPUT_TYPES, *COMPLEXES, *NIBBLES)),
    ):
        if dtype not in allowed:
            raise click.UsageError(f"{flag} is {dtype.name}; use one of {list_names(allowed)}")
    return (
        RandomArray.spanning((*batch, given["m"], given["k"]), a_type, given["transpose_a"]),
        RandomArray.spanning((*batch, given["k"], given["n"]), b_type, given["transpose_b"]),
    )
