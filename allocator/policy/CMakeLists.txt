snugfit_add_layer(policy
  SOURCES remap_budget.cpp
  HEADERS growth_rounding.h page_size_policy.h peak_demand_tracker.h release_backoff.h
    remap_budget.h
  DEPENDS snugfit_common)
