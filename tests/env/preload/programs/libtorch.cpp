// A LibTorch program with no reference to snugfit.
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <iostream>

int main() {
  const at::Tensor tensor = at::empty({100 << 20}, at::device(at::kCUDA).dtype(at::kByte));
  std::cout << c10::cuda::CUDACachingAllocator::name() << '\n';
}
