/* Takes device memory from snugfit, with no PyTorch. */
#include <snugfit/snugfit.h>
#include <stdio.h>
#include <stdlib.h>

static void check(SnugfitStatus status) {
  if (status == kSnugfitOk) return;
  fprintf(stderr, "%s\n", snugfit_last_error());
  exit(1);
}

int main(void) {
  for (int step = 0; step < 100; ++step) {
    void* block = NULL;
    check(snugfit_allocate(&block, 64 << 20, /*device=*/0, /*stream=*/NULL));
    /* Launch work that uses the block on that stream. There is no need to wait for it. */
    check(snugfit_deallocate(block));
  }

  SnugfitUsage usage;
  check(snugfit_usage(/*device=*/0, &usage));
  printf("most allocated: %zu MiB\n", usage.peak_allocated_bytes >> 20);
  printf("most reserved: %zu MiB\n", usage.peak_held_bytes >> 20);
  return 0;
}
