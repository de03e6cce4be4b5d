"""cutlass_profiler's flags that have no counterpart here, refused by name."""

import click

_REASONS = {
    "kernels are chosen by name with --kernels": (
        "operation_names "
        "kernels-file ignore-kernels gemm_kind split_k_mode split-k-mode stages threadblock-stages "
        "cta_m cta_n cta_k threadblock-shape cluster_m cluster_n cluster_k cluster-shape "
        "cluster_m_fallback cluster_n_fallback cluster_k_fallback cluster-shape-fallback "
        "warps_m warps_n warps_k warp-count inst_m inst_n inst_k instruction-shape "
        "min_cc max_cc minimum-compute-capability maximum-compute-capability compute-capability "
        "raster_order raster-order swizzle_size swizzle-size use_pdl use-pdl"
    ),
    "the types follow from --A, --B, --C and --D": (
        "accum accumulator-type runtime_input_datatype_a runtime_input_datatype_b "
        "runtime-input-datatype enable_sm90_mixed_dtype_shuffle_test "
        "enable-sm90-mixed-dtype-shuffle-test"
    ),
    "operands are always random, on the one device; see --seed": (
        "initialization initialization-enabled initialization-provider dist allocations"
    ),
    "a run uses the whole of one GPU; choose it with --device": "devices sm-count",
    "products are chosen with --m, --n and --k, or --suite": "testlist-file",
    "use --operation": "function",
    "a run in which no kernel matches always exits with 2": (
        "error-on-no-match error-if-nothing-is-profiled"
    ),
    "other libraries are chosen with --peers": "providers library-algo-mode library-algos",
    "the way of timing is fixed; see --profiling-iterations and --sustained": (
        "mode llc-capacity workspace-count profiling-duration min-iterations use-cuda-graphs "
        "sleep-duration profiling-enabled"
    ),
    "answers are checked against NumPy, within a bound for each element": (
        "epsilon nonzero-floor save-workspace verification-providers verification-required"
    ),
    "results go to the table, --output and --json": (
        "junit-output report-not-run verbose sort-results sort-results-flops-per-byte "
        "sort-results-flops-per-sec print-kernel-before-running"
    ),
    "use `pycutlass tune`": "enable-kernel-performance-search enable-best-kernel-for-fixed-shape",
    "use `pycutlass info`": "device-info version",
}
REFUSED = {f"--{flag}": reason for reason, flags in _REASONS.items() for flag in flags.split()}


class ProfilerCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if reason := REFUSED.get(error.option_name.partition("::")[0]):
                message = f"cutlass_profiler's {error.option_name} is not supported: {reason}"
                raise click.UsageError(message, ctx) from None
            raise
