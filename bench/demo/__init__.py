"""One training script under three allocators."""
