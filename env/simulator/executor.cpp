#include "env/simulator/executor.h"

#include <cstring>
#include <format>

namespace snugfit::sim {

namespace {
const char* get_access_verb(Access access) { return access == Access::kRead ? "reads" : "writes"; }
}  // namespace

template <typename Visitor>
void Executor::for_each_extent(Range range, Visitor visit) {
  if (accounting_.config.real_bytes == 0) return;
  for (uint64_t range_offset = 0; range_offset < range.bytes;) {
    const uint64_t address = range.address + range_offset;
    const Mapping& mapping = memory_.get_mapping(address);
    const uint64_t bytes = std::min(range.bytes - range_offset, mapping.end() - address);
    visit(*mapping.allocation->file, mapping.allocation->file_offset + (address - mapping.address),
          range_offset, bytes);
    range_offset += bytes;
  }
}

void Executor::run(TimelineId timeline, const Operation& operation) {
  std::visit([this, timeline](const auto& alternative) { this->run(timeline, alternative); },
             operation);
}

void Executor::run(TimelineId timeline, const MemoryAccess& operation) {
  check_access(schedule_.submit(timeline), operation.range, operation.access);
}

void Executor::run(TimelineId timeline, const Kernel& kernel) {
  const WorkId work = schedule_.submit_kernel(timeline);
  for (const void* input : kernel.inputs) {
    if (input != nullptr) check_access(work, {to_address(input), 1}, Access::kRead);
  }
  if (kernel.output != nullptr) check_access(work, {to_address(kernel.output), 1}, Access::kWrite);
}

void Executor::run(TimelineId timeline, const Fill& fill) {
  check_access(schedule_.submit(timeline), fill.range, Access::kWrite, Engine::kCopy);
  for_each_extent(fill.range, [&](const PageFile& file, uint64_t offset, uint64_t, uint64_t bytes) {
    file.fill(offset, fill.pattern, bytes);
  });
}

void Executor::run(TimelineId timeline, const Copy& copy) {
  const WorkId work = schedule_.submit(timeline);
  const Engine engine = copy.between_peers ? Engine::kPeerCopy : Engine::kCopy;
  const Range source{copy.source, copy.bytes};
  if (copy.from_device) check_access(work, source, Access::kRead, engine);
  if (copy.to_device) check_access(work, {copy.target, copy.bytes}, Access::kWrite, engine);

  if (copy.to_device) {
    for_each_extent({copy.target, copy.bytes}, [&](const PageFile& target, uint64_t target_offset,
                                                   uint64_t range_offset, uint64_t bytes) {
      if (!copy.from_device)
        return target.write(target_offset, to_pointer(copy.source + range_offset), bytes);
      for_each_extent(
          {copy.source + range_offset, bytes},
          [&](const PageFile& file, uint64_t source_offset, uint64_t extent_offset, uint64_t size) {
            target.copy_from(file, source_offset, target_offset + extent_offset, size);
          });
    });
  } else if (copy.from_device) {
    for_each_extent(source, [&](const PageFile& file, uint64_t source_offset, uint64_t range_offset,
                                uint64_t size) {
      file.read(source_offset, to_pointer(copy.target + range_offset), size);
    });
  } else {
    std::memmove(to_pointer(copy.target), to_pointer(copy.source), copy.bytes);
  }
}

void Executor::check_access(WorkId work, Range range, Access access, Engine engine) {
  const int device = schedule_.get_device(work.timeline);
  bool is_race_reported = false;
  for (uint64_t address = range.address, remaining_bytes = range.bytes; remaining_bytes != 0;) {
    Mapping* mapping = memory_.get_address_space().find_mapping(address);
    if (mapping == nullptr || !can_access(device, *mapping, access, engine)) {
      accounting_.report_violation(
          std::format("device {} {} {:#x}, which is {}", device, get_access_verb(access), address,
                      mapping == nullptr ? "not mapped" : "not accessible to it"));
      throw CudaError{CUDA_ERROR_ILLEGAL_ADDRESS};
    }
    mapping->pending_accesses.add(work);
    const uint64_t bytes = std::min(remaining_bytes, mapping->end() - address);
    const uint64_t physical_address =
        mapping->allocation->physical_address + (address - mapping->address);
    const std::optional<WorkId> conflict =
        race_detector_.record_access(work, physical_address, physical_address + bytes, access);
    if (conflict && !is_race_reported) {
      is_race_reported = true;
      accounting_.report_violation(std::format(
          "race: stream {} {} {} bytes at {:#x} while unordered work of stream {} "
          "on the same physical bytes is unfinished",
          work.timeline, get_access_verb(access), range.bytes, range.address, conflict->timeline));
    }
    address += bytes;
    remaining_bytes -= bytes;
  }
}

bool Executor::can_access(int device, const Mapping& mapping, Access access, Engine engine) const {
  const PhysicalAllocation& allocation = *mapping.allocation;
  if (memory_.has_access(mapping, device, access)) return true;
  if (allocation.is_malloc) return engine != Engine::kKernel;
  return engine == Engine::kPeerCopy &&
         memory_.has_access(mapping, allocation.get_device(), access);
}

}  // namespace snugfit::sim
