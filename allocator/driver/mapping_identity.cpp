#include "allocator/driver/mapping_identity.h"

#include "allocator/driver/api.h"

namespace snugfit::driver {

std::optional<MappingIdentity> identify_mapping(Address address) {
  CUdeviceptr begin = 0;
  std::size_t bytes = 0;
  const CUresult result = get_api().cuMemGetAddressRange(&begin, &bytes, address);
  if (result == CUDA_ERROR_NOT_FOUND || result == CUDA_ERROR_INVALID_VALUE) return std::nullopt;
  check_result(result, "cuMemGetAddressRange");

  std::uint64_t buffer_id = kUnknownBufferId;
  // Not every pointer attribute is supported on virtual memory.
  const bool has_id = get_api().cuPointerGetAttribute(&buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                                      address) == CUDA_SUCCESS;
  return MappingIdentity{{begin, begin + bytes}, has_id ? buffer_id : kUnknownBufferId};
}

}  // namespace snugfit::driver
