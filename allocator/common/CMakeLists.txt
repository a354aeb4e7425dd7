snugfit_add_layer(common
  SOURCES internal_allocation.cpp log.cpp spin_lock.cpp
  HEADERS driver_costs.h errors.h export.h heap_types.h internal_allocation.h limit.h log.h
    mutex.h options.h spin_lock.h thread.h thread_annotations.h units.h
  DEPENDS spdlog_headers Threads::Threads)
