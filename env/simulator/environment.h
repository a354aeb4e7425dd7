#pragma once

#include "env/simulator/control.h"

namespace snugfit::sim {

// Prints once, to standard error, that the GPU is simulated.
void print_banner(const SnugfitSimConfig& config);

}  // namespace snugfit::sim
