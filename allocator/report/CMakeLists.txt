snugfit_add_layer(report
  SOURCES advice.cpp block_groups.cpp collector.cpp diagnosis.cpp format.cpp json.cpp
    memory_breakdown.cpp text.cpp
  HEADERS advice.h block_groups.h collector.h diagnosis.h format.h json.h limit_estimate.h
    memory_breakdown.h report_input.h text.h
  DEPENDS snugfit_driver nlohmann_json::nlohmann_json)
