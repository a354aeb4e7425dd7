# Defines torch_c10 (libc10 and libc10_cuda), torch_full and SNUGFIT_TORCH_VERSION, for the LibTorch
# in SNUGFIT_TORCH_DIR or else the PyTorch of SNUGFIT_PYTHON.
# PyTorch's own CMake package is not used, because it requires a CUDA compiler and a full toolkit.
if(SKBUILD)
  # Build for the target environment's PyTorch. pip's build isolation hides it with these variables.
  unset(ENV{PYTHONPATH})
  unset(ENV{PYTHONNOUSERSITE})
  set(SNUGFIT_PYTHON "${Python_EXECUTABLE}")
endif()
if(NOT SNUGFIT_TORCH_DIR)
  execute_process(
    COMMAND "${SNUGFIT_PYTHON}" -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE SNUGFIT_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${SNUGFIT_TORCH_DIR}/lib/libc10_cuda.so")
    message(STATUS "No CUDA build of PyTorch in ${SNUGFIT_PYTHON}: skipping the plugin")
    return()
  endif()
elseif(NOT EXISTS "${SNUGFIT_TORCH_DIR}/lib/libc10_cuda.so")
  message(FATAL_ERROR "SNUGFIT_TORCH_DIR must be a CUDA build of LibTorch, and "
    "${SNUGFIT_TORCH_DIR} has no lib/libc10_cuda.so")
endif()

# PyTorch has the first of these files, and LibTorch the second.
find_file(version_file NAMES version.py build-version PATHS "${SNUGFIT_TORCH_DIR}"
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${version_file}")
file(STRINGS "${version_file}" version_line REGEX "^(__version__ =|[0-9])")
string(REGEX MATCH "[0-9][^'\"]*" SNUGFIT_TORCH_VERSION "${version_line}")
if(SNUGFIT_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "snugfit needs PyTorch 2.11 or later, and ${SNUGFIT_TORCH_DIR} has "
    "${SNUGFIT_TORCH_VERSION}. To fix this, run: pip install --upgrade torch")
endif()

add_library(torch_c10 INTERFACE)
target_include_directories(torch_c10 SYSTEM INTERFACE "${SNUGFIT_TORCH_DIR}/include")
target_link_libraries(torch_c10 INTERFACE cuda_headers
  "${SNUGFIT_TORCH_DIR}/lib/libc10_cuda.so" "${SNUGFIT_TORCH_DIR}/lib/libc10.so")
target_link_options(torch_c10 INTERFACE LINKER:--allow-shlib-undefined)

add_library(torch_full INTERFACE)
target_link_libraries(torch_full INTERFACE torch_c10 "${SNUGFIT_TORCH_DIR}/lib/libtorch_cuda.so")
