snugfit_add_layer(heap
  SOURCES allocate.cpp allocator_impl.cpp consistency_check.cpp context_monitor.cpp
    external_memory.cpp fixed_addresses.cpp heap_impl.cpp private_pools.cpp release_thread.cpp
    slow_path.cpp snapshot.cpp
  HEADERS consistency_check.h context_monitor.h heap_impl.h release_thread.h slow_path.h
    snapshot.h
  DEPENDS snugfit_remap)
