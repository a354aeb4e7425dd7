snugfit_add_layer(release
  SOURCES idle_page_releaser.cpp reclaimer.cpp release_queue.cpp
  HEADERS external_cache_releaser.h idle_page_releaser.h page_quarantine.h reclaimer.h
    release_queue.h
  DEPENDS snugfit_pool)
