# `cmake --install` installs the component "library". A wheel adds "python", and puts both under
# snugfit/native. Both use the build directory's layout, so the Python package finds its files the
# same way in a wheel and in a checkout.
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(python_component COMPONENT python EXCLUDE_FROM_ALL)
set(generated_directory "${PROJECT_BINARY_DIR}/package")

target_include_directories(snugfit INTERFACE $<INSTALL_INTERFACE:include>)
set_target_properties(snugfit_preload_service PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS snugfit EXPORT snugfit LIBRARY DESTINATION lib)
install(TARGETS snugfit_preload snugfit_preload_service LIBRARY DESTINATION lib)
install(FILES env/api/snugfit.h DESTINATION include/snugfit)
install(TARGETS snugfit_simulator snugfit_simulator_nvml
  LIBRARY DESTINATION lib/simulator ${python_component})

if(TARGET snugfit_torch)
  set_target_properties(snugfit_torch PROPERTIES EXPORT_NAME torch INSTALL_RPATH "$ORIGIN")
  target_include_directories(snugfit_torch INTERFACE $<INSTALL_INTERFACE:include>)
  install(TARGETS snugfit_torch EXPORT snugfit LIBRARY DESTINATION lib)
  install(FILES "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/snugfit_torch_version.txt" DESTINATION lib)
  install(TARGETS snugfit_recorder snugfit_replay
    LIBRARY DESTINATION lib ${python_component} RUNTIME DESTINATION bin ${python_component})

  file(READ torch_plugin/adapter/install.h declarations)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS torch_plugin/adapter/install.h)
  string(REGEX MATCH "^([0-9]+)\\.([0-9]+)\\.([0-9]+)" version_match "${SNUGFIT_TORCH_VERSION}")
  configure_file(torch_plugin/cmake/torch.h.in "${generated_directory}/torch.h" @ONLY)
  install(FILES "${generated_directory}/torch.h" DESTINATION include/snugfit)
endif()

install(EXPORT snugfit NAMESPACE snugfit:: FILE snugfitConfig.cmake DESTINATION lib/cmake/snugfit)
write_basic_package_version_file("${generated_directory}/snugfitConfigVersion.cmake"
  COMPATIBILITY SameMinorVersion)
install(FILES "${generated_directory}/snugfitConfigVersion.cmake" DESTINATION lib/cmake/snugfit)

# The sources that JitBuild.cmake builds.
set(source_directory share/snugfit/source)
install(FILES CMakeLists.txt DESTINATION ${source_directory} ${python_component})
set(public_headers
  allocator/allocator.h allocator/common/errors.h allocator/common/export.h
  allocator/common/heap_types.h allocator/common/log.h allocator/common/options.h
  allocator/common/units.h allocator/driver/device.h allocator/driver/nvml.h
  allocator/external_memory.h allocator/heap.h allocator/ipc/exporter.h allocator/ipc/importer.h
  allocator/report/collector.h allocator/report/report_input.h allocator/stats/stat.h
  allocator/stats/statistics.h env/api/global_allocator.h env/api/oom_reporter.h env/api/rank.h
  env/api/snugfit.h env/simulator/control.h)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH directory)
  install(FILES ${header} DESTINATION ${source_directory}/${directory} ${python_component})
endforeach()
install(DIRECTORY torch_plugin DESTINATION ${source_directory} ${python_component}
  PATTERN snugfit EXCLUDE)
