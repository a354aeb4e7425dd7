snugfit_add_layer(placement
  SOURCES address_table.cpp alias_index.cpp block.cpp extent_set.cpp free_list.cpp remap_plan.cpp
  HEADERS address_table.h alias_index.h block.h extent_set.h free_list.h record_guard.h
    remap_plan.h size_class_cache.h size_index.h
  DEPENDS snugfit_stats)
