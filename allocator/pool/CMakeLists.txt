snugfit_add_layer(pool
  SOURCES block_recycler.cpp checkpoint.cpp cross_stream_reuse.cpp page_pool.cpp pool.cpp
    pool_factory.cpp pool_registry.cpp segment_pool.cpp split_units.cpp
  HEADERS block_recycler.h checkpoint.h cross_stream_reuse.h page_pool.h pool.h pool_factory.h
    pool_registry.h remap_events.h segment_pool.h split_units.h stream_cache.h
  DEPENDS snugfit_sync)
