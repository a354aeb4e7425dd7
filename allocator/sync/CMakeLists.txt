snugfit_add_layer(sync
  SOURCES capture_order.cpp capture_tracker.cpp deferred_free_queue.cpp fence_tracker.cpp
    graph_references.cpp
  HEADERS capture_order.h capture_state.h capture_tracker.h deferred_free_queue.h fence_tracker.h
    graph_references.h
  DEPENDS snugfit_backing)
