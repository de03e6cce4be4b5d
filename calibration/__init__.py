"""The scripts and timings behind the cost model's constants: see docs/cost-model.md."""
