// Makes snugfit the allocator of a LibTorch program.
#include <ATen/ops/ones.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <snugfit/torch.h>

#include <iostream>

int main() {
  // Before anything uses CUDA.
  if (const char* error = snugfit_torch_install()) {
    std::cerr << error << '\n';
    return 1;
  }

  const at::Tensor matrix = at::ones({2048, 2048}, at::kCUDA);
  const at::Tensor product = matrix.mm(matrix);
  std::cout << "allocator: " << c10::cuda::CUDACachingAllocator::name() << '\n';
}
