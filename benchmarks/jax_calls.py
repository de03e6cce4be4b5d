"""The wall time of gemm on JAX's arrays, beside jnp.matmul, with each result waited for.

python -m benchmarks.jax_calls
"""

from collections.abc import Callable
from statistics import median
from timeit import repeat
from typing import Any

import jax

import pycutlass

_SIDES, _CALLS = (64, 4096), 200


def microseconds(function: Callable[..., Any], *arrays: Any) -> float:
    times = repeat(lambda: function(*arrays).block_until_ready(), number=1, repeat=_CALLS)
    return 1e6 * median(times)


def main() -> None:
    print(f"| bfloat16, on an {jax.devices()[0].device_kind} | µs | JAX, µs |\n|---|---|---|")
    for side in _SIDES:
        a, b = jax.random.normal(jax.random.key(0), (2, side, side), "bfloat16")
        for title, wrap in (("eager", lambda function: function), ("under jit", jax.jit)):
            ours, theirs = (microseconds(wrap(f), a, b) for f in (pycutlass.gemm, jax.numpy.matmul))
            print(f"| {side}³, {title} | {ours:.0f} | {theirs:.0f} |")


if __name__ == "__main__":
    main()
