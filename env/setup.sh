#!/usr/bin/env bash
# Takes a fresh Debian or Ubuntu machine to a working .venv/bin/snugfit. Quick when nothing changed.
# Usage: env/setup.sh [TARGET...]   (CMake targets; all by default)
# With SNUGFIT_TORCH=VERSION it sets up that PyTorch instead, wholly inside build/torch-VERSION.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
exec >&2 # standard output belongs to the script that called this one

build_dir=build venv=$PWD/.venv requirements=env/requirements.txt
if [[ -n ${SNUGFIT_TORCH:-} ]]; then
  if ! [[ $SNUGFIT_TORCH =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]]; then
    echo "setup: '$SNUGFIT_TORCH' is not a PyTorch version, such as 2.16.0."
    exit 2
  fi
  build_dir=build/torch-$SNUGFIT_TORCH
  venv=$PWD/$build_dir/venv requirements=$build_dir/requirements.txt
  mkdir -p "$build_dir"
  sed "s/^torch==.*/torch==$SNUGFIT_TORCH/; s/^torchvision==.*/torchvision/" \
    env/requirements.txt >"$requirements"
fi
pip=("$venv/bin/python" -m pip --disable-pip-version-check --quiet)

install_system_packages() {
  local missing=() pair as_root=()
  for pair in g++:g++ cmake:cmake ninja:ninja-build git:git python3:python3 \
    clang++-22:clang-22 clang-format-22:clang-format-22 clang-tidy-22:clang-tidy-22; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  for pair in spdlog/spdlog.h:libspdlog-dev nlohmann/json.hpp:nlohmann-json3-dev zlib.h:zlib1g-dev \
    gtest/gtest.h:libgtest-dev gmock/gmock.h:libgmock-dev benchmark/benchmark.h:libbenchmark-dev \
    jemalloc/jemalloc.h:libjemalloc-dev CLI/CLI.hpp:libcli11-dev; do
    [[ -e /usr/include/${pair%:*} || -e /usr/local/include/${pair%:*} ]] || missing+=("${pair#*:}")
  done
  # Clang's sanitizers and libFuzzer, for tests/sanitize.sh.
  compgen -G "$(clang++-22 -print-resource-dir 2>/dev/null)/lib/*/libclang_rt.fuzzer*" >/dev/null ||
    missing+=(libclang-rt-22-dev)
  [[ -e $venv/bin/pip ]] || python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  ((${#missing[@]})) || return 0

  if ! command -v apt-get >/dev/null; then
    echo "setup: install what Debian calls ${missing[*]}, then run this again."
    exit 1
  fi
  echo "setup: installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}"
}

# when_changed FILE COMMAND...: runs the command unless it has succeeded for this version of FILE.
when_changed() {
  local file=$1 stamp
  stamp=$venv/installed-$(basename "$file")
  shift
  cmp -s "$file" "$stamp" && return
  echo "setup: installing from $file"
  "$@"
  cp "$file" "$stamp"
}

install_python_packages() {
  [[ -e $venv/bin/pip ]] || python3 -m venv "$venv"
  when_changed "$requirements" "${pip[@]}" install -r "$requirements"
  when_changed pyproject.toml "${pip[@]}" install --no-build-isolation --editable .
}

# Sets cuda_include. Debian's toolkit is older than PyTorch's CUDA 13, so where the system has no
# such toolkit, NVIDIA's own wheels complete the headers that PyTorch brought.
find_cuda_headers() {
  local root
  for root in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /usr; do
    cuda_include=$root/include
    grep -qsE '^#define CUDA_VERSION 13[0-9]{3}' "$cuda_include/cuda.h" && return
  done
  when_changed env/requirements-cuda.txt "${pip[@]}" install -r env/requirements-cuda.txt
  cuda_include=$(echo "$venv"/lib/python3*/site-packages/nvidia/cu13/include)
}

build() {
  if ! [[ -e $build_dir/build.ninja ]]; then
    find_cuda_headers
    cmake --preset development -B "$build_dir" --log-level=WARNING \
      -DSNUGFIT_CUDA_INCLUDE="$cuda_include" -DSNUGFIT_PYTHON="$venv/bin/python"
  fi
  ninja -C "$build_dir" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "$@"
}

install_system_packages
install_python_packages
build "$@"
