snugfit_add_layer(remap
  SOURCES host_spiller.cpp page_growth_transaction.cpp remapper.cpp
  HEADERS host_spiller.h page_growth_transaction.h remapper.h
  DEPENDS snugfit_release)
