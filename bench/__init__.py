"""Benchmarks, workloads, the demo and the GPU check. Run them from the checkout's root."""
