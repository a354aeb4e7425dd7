# Linking snugfit_core links every layer.
add_library(snugfit_core INTERFACE)
target_sources(snugfit_core INTERFACE FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
  FILES allocator.h external_memory.h heap.h)

# snugfit_add_layer(NAME SOURCES file... HEADERS file... DEPENDS target...)
function(snugfit_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;HEADERS;DEPENDS")
  set(target snugfit_${name})
  add_library(${target} OBJECT ${arg_SOURCES})
  target_sources(${target} PUBLIC FILE_SET HEADERS BASE_DIRS "${PROJECT_SOURCE_DIR}"
    FILES ${arg_HEADERS})
  target_link_libraries(${target} PUBLIC ${arg_DEPENDS})
  # Calls between our own exported functions need no indirection.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_link_libraries(snugfit_core INTERFACE ${target} $<TARGET_OBJECTS:${target}>)
endfunction()

# A layer may include only the layers before it. .ci/check_layers.py reads this list.
set(layers common stats driver placement policy backing sync pool release remap heap ipc report)
foreach(layer IN LISTS layers)
  add_subdirectory(${layer})
endforeach()
