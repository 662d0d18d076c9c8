"""Facts as data: benchmarks, serving engines and model families."""
