snugfit_add_layer(backing
  SOURCES alias_cache.cpp page_backing.cpp page_backing_fixed.cpp segment_backing.cpp
  HEADERS alias_cache.h backing.h page_backing.h segment_backing.h
  DEPENDS snugfit_driver snugfit_placement snugfit_policy)
