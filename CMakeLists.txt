cmake_minimum_required(VERSION 4.4)
project(snugfit VERSION 0.1.0 LANGUAGES C CXX)

# Clang builds only the sanitized tests, against GCC's standard library.
if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 16)
   AND NOT (CMAKE_CXX_COMPILER_ID STREQUAL Clang AND SNUGFIT_SANITIZE))
  message(FATAL_ERROR "snugfit needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is "
    "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. Set CXX and CC to a newer one.")
endif()

option(SNUGFIT_TESTS "Build the tests and the Google Benchmark suites" ON)
set(SNUGFIT_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
set(SNUGFIT_PYTHON "${PROJECT_SOURCE_DIR}/.venv/bin/python"
    CACHE FILEPATH "The Python whose PyTorch the plugin is built for")
set(SNUGFIT_TORCH_DIR "" CACHE PATH "A LibTorch directory to build the plugin for instead")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Our libraries load into users' processes, so they export only their own names.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Reading headers is most of the build, so each target reads them once.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_compile_options(-Wall -Wextra)
if(SNUGFIT_SANITIZE)
  add_compile_options(-fsanitize=${SNUGFIT_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${SNUGFIT_SANITIZE})
endif()
include_directories("${PROJECT_SOURCE_DIR}")

find_package(Threads REQUIRED)

# CMake's own message doesn't say what to install.
macro(snugfit_require)
  foreach(package ${ARGN})
    find_package(${package} QUIET)
    if(NOT ${package}_FOUND)
      message(FATAL_ERROR "snugfit needs the headers of ${package}. On Debian or Ubuntu, run:\n"
        "  sudo apt-get install libspdlog-dev nlohmann-json3-dev zlib1g-dev")
    endif()
  endforeach()
endmacro()

include(torch_plugin/cmake/FindLibTorch.cmake)
include(torch_plugin/cmake/FindCudaHeaders.cmake)

# An installed snugfit builds its PyTorch parts with this same file, so the flags are written once.
if(SNUGFIT_PREBUILT)
  include(torch_plugin/cmake/JitBuild.cmake)
  return()
endif()

# spdlog and its fmt are compiled in and hidden, since PyTorch brings another fmt.
snugfit_require(spdlog nlohmann_json ZLIB)
add_library(spdlog_headers INTERFACE)
target_compile_definitions(spdlog_headers INTERFACE FMT_HEADER_ONLY SPDLOG_FMT_EXTERNAL)
target_include_directories(spdlog_headers SYSTEM INTERFACE
  $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)

if(SNUGFIT_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

foreach(directory env/simulator allocator env/config env/api env/preload torch_plugin bench tests)
  add_subdirectory(${directory})
endforeach()

# These call C functions through pointer types that are only ABI-compatible.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  target_compile_options(snugfit_driver PRIVATE -fno-sanitize=function)
  target_compile_options(snugfit_preload_service PRIVATE -fno-sanitize=function)
endif()

include(torch_plugin/cmake/Install.cmake)
