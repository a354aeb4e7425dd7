snugfit_add_layer(stats
  SOURCES counters.cpp
  HEADERS counters.h heap_accounting.h idle_tracker.h stat.h statistics.h
  DEPENDS snugfit_common)
