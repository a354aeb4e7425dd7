#include "env/simulator/physical_memory.h"

#include <unistd.h>

namespace snugfit::sim {

namespace {

// Describes an exported allocation to its importer. Stored in the file just before its contents.
struct ExportHeader {
  uint64_t magic;
  uint64_t bytes;
  CUmemAllocationProp properties;
  bool is_malloc;
};
constexpr uint64_t kHeaderMagic = 0x74696667756e73;    // "snugfit"
constexpr uint64_t kHeaderBytes = uint64_t{64} << 10;  // A multiple of every host page size.

}  // namespace

void PhysicalMemory::require_valid(const CUmemAllocationProp& properties) const {
  require(accounting_.has_feature(kSimVirtualMemory), CUDA_ERROR_NOT_SUPPORTED);
  require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED);
  const CUmemLocationType location = properties.location.type;
  const CUmemAllocationHandleType handle_types = properties.requestedHandleTypes;
  require(handle_types == CU_MEM_HANDLE_TYPE_NONE ||
              handle_types == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
          CUDA_ERROR_NOT_SUPPORTED);
  if (location == CU_MEM_LOCATION_TYPE_DEVICE)
    return accounting_.require_device(properties.location.id);

  require(location == CU_MEM_LOCATION_TYPE_HOST_NUMA ||
          (location == CU_MEM_LOCATION_TYPE_HOST && handle_types == CU_MEM_HANDLE_TYPE_NONE));
  require(accounting_.has_feature(kSimHostPages), CUDA_ERROR_NOT_SUPPORTED);
}

SharedAllocation PhysicalMemory::create(uint64_t bytes, const CUmemAllocationProp& properties,
                                        bool is_malloc) {
  if (accounting_.config.real_bytes != 0 && !file_) file_ = PageFile::create();
  PhysicalAllocation allocation{
      .bytes = bytes, .properties = properties, .is_malloc = is_malloc, .file = file_};
  if (allocation.is_on_host()) {
    accounting_.counters.host_page_bytes += bytes;
  } else {
    accounting_.charge_bytes(allocation.get_device(), bytes);
  }
  allocation.physical_address = allocation.file_offset = allocate_physical_range(bytes);
  return make_shared_allocation(allocation);
}

IpcHandle PhysicalMemory::export_allocation(const SharedAllocation& allocation) {
  require(allocation->file != nullptr, CUDA_ERROR_NOT_SUPPORTED);
  const ExportHeader header{kHeaderMagic, allocation->bytes, allocation->properties,
                            allocation->is_malloc};
  allocation->file->write(allocation->file_offset - kHeaderBytes, &header, sizeof header);
  allocation->file->retain_range(allocation->file_offset, allocation->bytes);
  shared_files_[allocation->file->get_inode()] = allocation->file;
  shared_allocations_[{allocation->file.get(), allocation->file_offset}] = allocation;
  return {getpid(), allocation->file->get_descriptor(), allocation->file_offset};
}

SharedAllocation PhysicalMemory::import_allocation(const IpcHandle& ipc_handle) {
  require(ipc_handle.pid > 0 && ipc_handle.file_offset >= kHeaderBytes);
  std::shared_ptr<PageFile> file = PageFile::open(ipc_handle.pid, ipc_handle.descriptor);
  std::weak_ptr<PageFile>& cached_file = shared_files_[file->get_inode()];
  if (cached_file.expired()) cached_file = file;
  file = cached_file.lock();

  ExportHeader header{};
  file->read(ipc_handle.file_offset - kHeaderBytes, &header, sizeof header);
  require(header.magic == kHeaderMagic);
  std::weak_ptr<const PhysicalAllocation>& cached_allocation =
      shared_allocations_[{file.get(), ipc_handle.file_offset}];
  if (!cached_allocation.expired()) return cached_allocation.lock();

  file->retain_range(ipc_handle.file_offset, header.bytes);
  SharedAllocation allocation =
      make_shared_allocation({.bytes = header.bytes,
                              .properties = header.properties,
                              .is_malloc = header.is_malloc,
                              .is_imported = true,
                              .physical_address = allocate_physical_range(header.bytes),
                              .file = file,
                              .file_offset = ipc_handle.file_offset});
  cached_allocation = allocation;
  return allocation;
}

int PhysicalMemory::export_descriptor(const SharedAllocation& allocation) {
  require(allocation->properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  export_allocation(allocation);
  return allocation->file->export_range(allocation->file_offset, allocation->bytes);
}

SharedAllocation PhysicalMemory::import_descriptor(int descriptor) {
  const off_t position = lseek(descriptor, 0, SEEK_CUR);
  require(position > 0);
  return import_allocation({getpid(), descriptor, static_cast<uint64_t>(position)});
}

uint64_t PhysicalMemory::allocate_physical_range(uint64_t bytes) {
  next_physical_address_ += kHeaderBytes + bytes;
  return next_physical_address_ - bytes;
}

SharedAllocation PhysicalMemory::make_shared_allocation(const PhysicalAllocation& allocation) {
  ++(allocation.is_malloc ? accounting_.counters.live_mallocs : accounting_.counters.live_handles);
  return {new PhysicalAllocation(allocation), [this](const PhysicalAllocation* released) {
            release_allocation(*released);
            delete released;
          }};
}

void PhysicalMemory::release_allocation(const PhysicalAllocation& allocation) {
  --(allocation.is_malloc ? accounting_.counters.live_mallocs : accounting_.counters.live_handles);
  if (allocation.file) {
    allocation.file->release_range(allocation.file_offset, allocation.bytes);
    shared_allocations_.erase({allocation.file.get(), allocation.file_offset});
  }
  if (allocation.is_imported) return;
  (allocation.is_on_host() ? accounting_.counters.host_page_bytes
                           : accounting_.get_device(allocation.get_device()).allocated_bytes) -=
      allocation.bytes;
}

}  // namespace snugfit::sim
