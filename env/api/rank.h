// The rank of this process in a distributed job.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace snugfit {

// Empty if no launcher set one. Inner launchers come first, since torchrun may run under mpirun,
// and either under srun. Inline, because the recorder does not link libsnugfit.so.
inline std::optional<std::string> get_rank() {
  for (const char* name :
       {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

}  // namespace snugfit
