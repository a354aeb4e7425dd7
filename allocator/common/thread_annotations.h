// Clang's thread-safety attributes, which the lint step checks. GCC ignores them.
#pragma once

#ifdef __clang__
#define SNUGFIT_THREAD_ATTRIBUTE(attribute) __attribute__((attribute))
#else
#define SNUGFIT_THREAD_ATTRIBUTE(attribute)
#endif

#define SNUGFIT_CAPABILITY SNUGFIT_THREAD_ATTRIBUTE(capability("mutex"))
#define SNUGFIT_SCOPED_CAPABILITY SNUGFIT_THREAD_ATTRIBUTE(scoped_lockable)
#define SNUGFIT_GUARDED_BY(mutex) SNUGFIT_THREAD_ATTRIBUTE(guarded_by(mutex))
#define SNUGFIT_REQUIRES(...) SNUGFIT_THREAD_ATTRIBUTE(requires_capability(__VA_ARGS__))
#define SNUGFIT_ACQUIRE(...) SNUGFIT_THREAD_ATTRIBUTE(acquire_capability(__VA_ARGS__))
#define SNUGFIT_TRY_ACQUIRE(...) SNUGFIT_THREAD_ATTRIBUTE(try_acquire_capability(__VA_ARGS__))
#define SNUGFIT_RELEASE(...) SNUGFIT_THREAD_ATTRIBUTE(release_capability(__VA_ARGS__))
#define SNUGFIT_NO_THREAD_SAFETY_ANALYSIS SNUGFIT_THREAD_ATTRIBUTE(no_thread_safety_analysis)
