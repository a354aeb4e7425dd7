snugfit_test(ipc_test LIBRARIES snugfit_simulator snugfit_core SOURCES
  access_test.cpp import_test.cpp server_test.cpp)
