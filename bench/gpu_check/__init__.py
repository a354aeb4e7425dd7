"""Checks that require a real GPU. See docs/gpu-check.md."""
