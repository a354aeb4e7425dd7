/* Makes snugfit LibTorch's CUDA allocator. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Call it before the first use of CUDA. Returns null on success or if snugfit is installed already,
 * and otherwise the error message. */
const char* snugfit_torch_install(void);

/* Nonzero if snugfit is the current allocator, whose name is "native" under backend:native. */
int snugfit_torch_is_active(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
