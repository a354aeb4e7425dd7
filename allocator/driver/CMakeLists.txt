snugfit_add_layer(driver
  SOURCES api.cpp capture_graph.cpp device.cpp event.cpp external_context.cpp host_memory.cpp
    mapping_identity.cpp memory.cpp nvml.cpp
  HEADERS api.h capture_graph.h device.h event.h external_context.h host_memory.h
    mapping_identity.h memory.h nvml.h try_allocation.h unique_resource.h
  DEPENDS snugfit_common cuda_headers ${CMAKE_DL_LIBS})
