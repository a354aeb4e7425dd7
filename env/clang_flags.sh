#!/usr/bin/env bash
# Prints the flag that makes the clang tools use the standard library of the project's GCC.
set -euo pipefail
echo "--gcc-install-dir=$(realpath "$(dirname "$("${CXX:-g++}" -print-libgcc-file-name)")")"
