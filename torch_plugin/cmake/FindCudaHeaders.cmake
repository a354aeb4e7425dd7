# Defines cuda_headers. The driver is loaded at run time, so nothing is linked, and the headers in
# NVIDIA's wheels are enough: those of the wheel build environment, or those installed with PyTorch.
set(site_packages "${SNUGFIT_TORCH_DIR}/..")
set(path_suffixes nvidia/cu13/include include)
if(SNUGFIT_PREBUILT)
  list(APPEND path_suffixes nvidia/cuda_runtime/include)  # Only the core needs CUDA 13 headers.
endif()
find_path(SNUGFIT_CUDA_INCLUDE cuda_runtime_api.h
          HINTS "${site_packages}" ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES ${path_suffixes})
# PyTorch's wheels lack the crt directory, but its Triton dependency has one.
find_path(SNUGFIT_CUDA_CRT_INCLUDE crt/host_defines.h NO_CMAKE_PATH
          HINTS "${SNUGFIT_CUDA_INCLUDE}" "${site_packages}/triton/backends/nvidia/include"
                ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES include)
if(NOT SNUGFIT_CUDA_INCLUDE OR NOT SNUGFIT_CUDA_CRT_INCLUDE)
  message(FATAL_ERROR "snugfit needs the CUDA headers. Set CUDA_HOME to a toolkit, or in "
    "PyTorch's environment run:\n  pip install nvidia-cuda-runtime nvidia-cuda-crt")
endif()
file(STRINGS "${SNUGFIT_CUDA_INCLUDE}/cuda.h" old_version_line REGEX "^#define CUDA_VERSION 1[0-2]")
if(old_version_line AND NOT SNUGFIT_PREBUILT)
  message(FATAL_ERROR "snugfit builds with the headers of CUDA 13, and those in "
    "${SNUGFIT_CUDA_INCLUDE} are older. Set -DSNUGFIT_CUDA_INCLUDE=DIRECTORY, or use "
    "`pip install .`, which downloads them.")
endif()

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE
  "${SNUGFIT_CUDA_INCLUDE}" "${SNUGFIT_CUDA_CRT_INCLUDE}")
