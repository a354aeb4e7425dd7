#pragma once

#include <map>
#include <memory>

#include "env/simulator/device_accounting.h"
#include "env/simulator/page_file.h"

namespace snugfit::sim {

// The physical memory behind a cuMemCreate handle or a cudaMalloc pointer.
struct PhysicalAllocation {
  uint64_t bytes = 0;
  CUmemAllocationProp properties{};
  bool is_malloc = false;
  bool is_imported = false;        // If so, it is charged to the exporting process.
  uint64_t physical_address = 0;   // Unique within this process.
  std::shared_ptr<PageFile> file;  // Null without `real_bytes`.
  uint64_t file_offset = 0;

  bool is_on_host() const { return properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE; }
  int get_device() const { return is_on_host() ? 0 : properties.location.id; }
};

// Handles and mappings share ownership, so the memory is released with the last of them.
using SharedAllocation = std::shared_ptr<const PhysicalAllocation>;

// Locates an allocation from another process. Fits in a CUipcMemHandle.
struct IpcHandle {
  pid_t pid;
  int descriptor;
  uint64_t file_offset;
};

// Creates physical allocations, charges them to a device, and shares them between processes.
class PhysicalMemory {
 public:
  explicit PhysicalMemory(DeviceAccounting& accounting) : accounting_(accounting) {}

  void require_valid(const CUmemAllocationProp& properties) const;
  SharedAllocation create(uint64_t bytes, const CUmemAllocationProp& properties, bool is_malloc);

  IpcHandle export_allocation(const SharedAllocation& allocation);
  SharedAllocation import_allocation(const IpcHandle& ipc_handle);
  int export_descriptor(const SharedAllocation& allocation);
  SharedAllocation import_descriptor(int descriptor);

 private:
  uint64_t allocate_physical_range(uint64_t bytes);
  SharedAllocation make_shared_allocation(const PhysicalAllocation& allocation);
  void release_allocation(const PhysicalAllocation& allocation);

  DeviceAccounting& accounting_;
  uint64_t next_physical_address_ = 0;
  std::shared_ptr<PageFile> file_;
  // Repeated imports share one descriptor per process and one PhysicalAllocation per range.
  std::map<ino_t, std::weak_ptr<PageFile>> shared_files_;
  std::map<std::pair<const PageFile*, uint64_t>, std::weak_ptr<const PhysicalAllocation>>
      shared_allocations_;
};

}  // namespace snugfit::sim
