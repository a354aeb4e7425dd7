add_library(snugfit_preload SHARED shim.cpp symbol_resolver.cpp)
target_sources(snugfit_preload PRIVATE FILE_SET HEADERS FILES
  hooks.h library_names.h symbol_resolver.h)
target_link_libraries(snugfit_preload PRIVATE ${CMAKE_DL_LIBS})
# In every build type the shim needs tail calls, and must load without libstdc++ or a sanitizer.
target_compile_options(snugfit_preload PRIVATE -O2 -fno-exceptions -fno-sanitize=all)
target_link_options(snugfit_preload PRIVATE
  -fno-sanitize=all LINKER:--as-needed LINKER:-Bsymbolic-functions LINKER:--no-undefined)
set_target_properties(snugfit_preload PROPERTIES UNITY_BUILD OFF)

add_library(snugfit_preload_service SHARED
  service/adapter_loader.cpp service/allocation_table.cpp service/context_hooks.cpp
  service/device_cache.cpp service/interceptor.cpp service/legacy_ipc.cpp
  service/paged_block_finder.cpp service/pointer_queries.cpp service/service.cpp
  service/symbol_hooks.cpp service/usage_tracker.cpp service/vmm_handle_table.cpp)
target_sources(snugfit_preload_service PRIVATE FILE_SET HEADERS FILES
  service/adapter_loader.h service/allocation_table.h service/call.h service/capture_lock.h
  service/context_hooks.h service/device_cache.h service/interceptor.h service/legacy_ipc.h
  service/paged_block_finder.h service/pointer_queries.h service/scoped_context.h
  service/shim_access.h service/symbol_hooks.h service/usage_tracker.h service/vmm_handle_table.h)
target_link_libraries(snugfit_preload_service PRIVATE
  snugfit cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(snugfit_preload snugfit_preload_service)  # Loaded at run time.
# -fvisibility=hidden does not hide the standard library's template instantiations.
target_link_options(snugfit_preload_service PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/service/exports.map")
