// A CUDA program that does not link snugfit. It prints its results as JSON.
#include <chrono>
#include <cstdio>
#include <cstdlib>

constexpr size_t kMiB = 1 << 20;
constexpr int kIterationCount = 100;

__global__ void write_word(int* word, int value) { *word = value; }

void exit_on_error(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorName(error));
  std::exit(1);
}

// Returns the number of iterations that read back a value other than the one written.
int run_allocation_loop() {
  int mismatch_count = 0;
  for (int iteration = 1; iteration <= kIterationCount; ++iteration) {
    int* word = nullptr;
    int actual = 0;
    exit_on_error(cudaMalloc(&word, 64 * kMiB));
    write_word<<<1, 1>>>(word, iteration);
    exit_on_error(cudaMemcpy(&actual, word, sizeof actual, cudaMemcpyDeviceToHost));
    exit_on_error(cudaFree(word));
    mismatch_count += actual != iteration;
  }
  return mismatch_count;
}

// Probes for the largest allocation, like a framework that preallocates all device memory.
size_t find_largest_allocation_mib() {
  for (size_t mib = 1 << 20;; mib /= 2) {
    void* block = nullptr;
    const cudaError_t error = cudaMalloc(&block, mib * kMiB);
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      continue;
    }
    exit_on_error(error);
    exit_on_error(cudaFree(block));
    return mib;
  }
}

int main() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  exit_on_error(cudaMemGetInfo(&free_bytes, &total_bytes));
  int mismatch_count = run_allocation_loop();
  const auto start = std::chrono::steady_clock::now();
  mismatch_count += run_allocation_loop();
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  exit_on_error(cudaDeviceReset());
  mismatch_count += run_allocation_loop();
  std::printf("{\"total_mib\": %zu, \"largest_mib\": %zu, \"round_us\": %.1f, \"wrong\": %d}\n",
              total_bytes / kMiB, find_largest_allocation_mib(), elapsed.count() / kIterationCount,
              mismatch_count);
}
