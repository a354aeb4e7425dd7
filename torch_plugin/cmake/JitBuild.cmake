# Builds the directory SNUGFIT_PART for another PyTorch version, against the installed libraries in
# SNUGFIT_PREBUILT. The Python package runs this when it finds no matching prebuilt binary.
add_library(snugfit SHARED IMPORTED)
set_target_properties(snugfit PROPERTIES IMPORTED_LOCATION "${SNUGFIT_PREBUILT}/lib/libsnugfit.so")

add_library(snugfit_simulator SHARED IMPORTED)
set_target_properties(snugfit_simulator PROPERTIES
  IMPORTED_LOCATION "${SNUGFIT_PREBUILT}/lib/simulator/libcuda.so.1")

if(SNUGFIT_PART STREQUAL torch_plugin/replay)
  snugfit_require(nlohmann_json ZLIB)
endif()
if(NOT SNUGFIT_PART STREQUAL torch_plugin/adapter)
  add_subdirectory(torch_plugin/trace)
endif()
add_subdirectory(${SNUGFIT_PART})
