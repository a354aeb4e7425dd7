#pragma once

// Marks what the PyTorch adapter and the preload library use from libsnugfit.so.
#define SNUGFIT_EXPORT __attribute__((visibility("default")))
