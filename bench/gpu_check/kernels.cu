// Kernels for the steps that call the driver API directly. Every parameter is 64 bits wide.

namespace {

using Word = unsigned long long;

// snugfit's alignment: the minimum distance between two tensors in one page.
constexpr Word kStripeWords = 512 / sizeof(Word);

__device__ Word get_first_index() { return Word{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ Word get_stride() { return Word{gridDim.x} * blockDim.x; }

__device__ Word get_time_ns() {
  Word ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

// Lets the next grid become resident while this one runs, then waits for the previous grid.
__device__ void allow_dependent_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace

extern "C" __global__ void spin(Word ns) {
  const Word start = get_time_ns();
  while (get_time_ns() - start < ns) {
  }
}

extern "C" __global__ void fill(Word* words, Word count, Word seed) {
  allow_dependent_launch();
  for (Word i = get_first_index(); i < count; i += get_stride()) words[i] = seed + i;
}

// Reads in reverse, so that most words are read and written by different multiprocessors.
extern "C" __global__ void count_mismatches(const Word* words, Word count, Word seed,
                                            Word* mismatch_count) {
  allow_dependent_launch();
  for (Word i = get_first_index(); i < count; i += get_stride()) {
    const Word index = count - 1 - i;
    if (words[index] != seed + index) atomicAdd(mismatch_count, Word{1});
  }
}

// `even` and `odd` are two addresses of the same page. Stripes alternate between them.
extern "C" __global__ void add_to_stripes(Word* even, Word* odd, Word count, Word iteration_count) {
  allow_dependent_launch();
  for (Word iteration = 0; iteration < iteration_count; ++iteration) {
    for (Word i = get_first_index(); i < count / 2; i += get_stride()) {
      const Word index = i / kStripeWords * 2 * kStripeWords + i % kStripeWords;
      even[index] += 1;
      odd[index + kStripeWords] += 3;
    }
  }
}
