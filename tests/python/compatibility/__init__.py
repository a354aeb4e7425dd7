"""Programs that work under PyTorch's allocator, and so must work under snugfit's defaults."""
