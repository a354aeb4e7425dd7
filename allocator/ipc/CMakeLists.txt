snugfit_add_layer(ipc
  SOURCES client.cpp export_table.cpp exporter.cpp imported_range.cpp importer.cpp page_cache.cpp
    poller.cpp server.cpp unix_socket.cpp
  HEADERS client.h device_reset.h export_table.h exporter.h imported_range.h importer.h
    page_cache.h poller.h protocol.h server.h unix_socket.h
  DEPENDS snugfit_driver)
