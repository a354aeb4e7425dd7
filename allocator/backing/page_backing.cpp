#include "allocator/backing/page_backing.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "allocator/driver/try_allocation.h"
#include "allocator/placement/record_guard.h"

namespace snugfit {

class PageBacking::PageRelease final : public PendingRelease {
 public:
  explicit PageRelease(PageBacking& backing) : backing_(backing) {}

  bool execute(HeapLock* /*lock*/) noexcept override {
    return std::ranges::all_of(aliases, &Unmapping::execute) &&
           std::ranges::all_of(pages, [](Page& page) {
             return page.primary_mapping.close() && page.handle.close();
           });
  }

  void commit() noexcept override {
    for (const Page& page : pages) backing_.observer_.on_released(page.extent(), kLarge);
    if (backing_.is_slab_address(block->address)) backing_.slab_page_bytes_ -= block->size;
    backing_.mark_unmapped(block);
  }

  Block* block = nullptr;
  std::vector<Page> pages;
  std::vector<Unmapping> aliases;

 private:
  PageBacking& backing_;
};

PageBacking::PageBacking(const BackingContext& context, BackingObserver& observer,
                         const driver::PageKind& kind, std::size_t range_bytes, AliasCache* aliases)
    : context_(context),
      observer_(observer),
      kind_(kind),
      size_policy_(kind.granularity),
      range_bytes_(range_bytes),
      aliases_(aliases) {}

// A gap is mapped from its start, to extend the preceding free block, or wholly, to join two.
PageBacking::Growth PageBacking::find_smallest_growth(const FreeList& free_list,
                                                      std::size_t size) const {
  Growth best{nullptr, round_up(size, kind_.granularity)};
  gaps_.for_each(0, [&](Block* gap) {
    const std::size_t before = free_list.contains(gap->prev) ? gap->prev->size : 0;
    const std::size_t after = free_list.contains(gap->next) ? gap->next->size : 0;
    if (before + gap->size + after < size) return;
    const std::size_t missing = size > before ? size - before : 1;
    const std::size_t bytes = std::min(gap->size, round_up(missing, kind_.granularity));
    if (best.gap == nullptr ||
        std::tie(bytes, gap->address) < std::tie(best.bytes, best.gap->address)) {
      best = {gap, bytes};
    }
  });
  return best;
}

std::size_t PageBacking::get_growth_bytes(const FreeList& free_list, std::size_t size) const {
  return find_smallest_growth(free_list, size).bytes;
}

Block* PageBacking::grow(FreeList& free_list, std::size_t size, GrowthMode mode) {
  Extent added;
  return map_gap(free_list, find_smallest_growth(free_list, size), mode, added);
}

Block* PageBacking::add_pages(FreeList& free_list, std::size_t bytes, GrowthMode mode,
                              Extent& added) {
  bytes = round_up(bytes, kind_.granularity);
  return map_gap(free_list, {gaps_.find_best_fit(bytes), bytes}, mode, added);
}

Block* PageBacking::add_slab_page(FreeList& free_list, GrowthMode mode) {
  Extent added;
  const Growth growth{slab_gaps_.find_best_fit(kind_.granularity), kind_.granularity, true};
  return map_gap(free_list, growth, mode, added);
}

bool PageBacking::is_slab_address(Address address) const {
  return std::ranges::any_of(ranges_, [&](const Range& range) {
    return range.is_for_slabs && range.addresses.get().contains({address, address + 1});
  });
}

Block* PageBacking::find_slab_page(const FreeList& free_list) const {
  Block* found = nullptr;
  free_list.get_index().for_each(kind_.granularity, [&](Block* free_block) {
    if (found == nullptr && is_slab_address(free_block->address) &&
        !get_whole_pages(free_block->extent()).empty())
      found = free_block;
  });
  return found;
}

std::size_t PageBacking::get_available_bytes() const {
  const std::size_t remaining_limit = observer_.get_remaining_limit();
  return kind_.host_node ? remaining_limit
                         : std::min(remaining_limit, context_.device.get_free_bytes());
}

Block* PageBacking::map_gap(FreeList& free_list, Growth growth, GrowthMode mode, Extent& added) {
  if (growth.bytes > observer_.get_remaining_limit()) return nullptr;
  const driver::ContextGuard scope(context_.device);
  const std::size_t available_bytes = this->get_available_bytes();
  if (growth.bytes > available_bytes && mode == GrowthMode::kIfMemoryAvailable) return nullptr;
  if (!kind_.host_node) {
    size_policy_ = PageSizePolicy(kind_.granularity, available_bytes,
                                  observer_.get_reserved_bytes(), observer_.get_allocation_count());
  }
  cached_available_bytes_ = available_bytes;
  const std::size_t min_bytes =
      std::min(size_policy_.get_min_growth_bytes(), round_down(available_bytes, kind_.granularity));
  std::size_t bytes =
      std::max(growth.bytes, mode == GrowthMode::kForce || growth.is_for_slabs ? 0 : min_bytes);

  Block* gap = growth.gap;
  driver::Reservation new_range;
  auto pages = driver::try_allocation([&] {
    if (gap == nullptr) new_range = reserve_range(bytes);
    const Extent unmapped_range = gap != nullptr ? gap->extent() : new_range.get();
    bytes = std::min(bytes, unmapped_range.size());
    added = {unmapped_range.begin, unmapped_range.begin + bytes};
    return create_pages(added);
  });
  if (!pages) return nullptr;
  const RecordGuard guard(context_.records);
  ranges_.reserve(ranges_.size() + 1);
  const auto position = static_cast<std::ptrdiff_t>(find_page_index(added.begin));
  pages_.insert(pages_.begin() + position, std::make_move_iterator(pages->begin()),
                std::make_move_iterator(pages->end()));

  // Nothing fails from here on.
  SizeIndex& gaps = growth.is_for_slabs ? slab_gaps_ : gaps_;
  if (growth.is_for_slabs) slab_page_bytes_ += bytes;
  if (gap == nullptr) {
    gap = context_.records.create_region(new_range.get(), BlockState::kUnmapped);
    ranges_.push_back({std::move(new_range), gap->prev, growth.is_for_slabs});
  } else {
    gaps.remove(gap);
  }
  Block* block = gap;
  if (gap->size > bytes) {
    block = context_.records.split_front(gap, bytes);
    gaps.insert(gap);
  }
  for (const Page& page : *pages) observer_.on_reserved(page.extent(), kLarge);
  return free_list.insert_and_coalesce(block, 0);
}

std::vector<Page> PageBacking::create_pages(Extent extent) {
  const std::size_t page_bytes = size_policy_.get_page_size(extent.size());
  std::vector<Page> pages;
  pages.reserve(extent.size() / page_bytes + 1);
  for (Address begin = extent.begin; begin < extent.end; begin += page_bytes) {
    const Extent page_extent{begin, std::min(begin + page_bytes, extent.end)};
    Page& page = pages.emplace_back();
    page.handle = driver::create_page(kind_, page_extent.size());
    page.primary_mapping = driver::map(page_extent, page.handle);
    page.host_node = kind_.host_node;
  }
  driver::grant_access(extent, context_.accessing_devices);
  if (kind_.host_node) driver::grant_cpu_access(extent, *kind_.host_node);
  return pages;
}

// Each range is as large as all earlier ones together, so that their count is logarithmic.
driver::Reservation PageBacking::reserve_range(std::size_t min_bytes) {
  std::size_t reserved = 0;
  for (const Range& range : ranges_) reserved += range.sentinel->size;
  const std::size_t preferred_bytes = std::max({range_bytes_, reserved, 2 * min_bytes});
  auto range = driver::try_allocation(
      [&] { return driver::reserve_addresses(round_up(preferred_bytes, kind_.granularity)); });
  return range ? *std::move(range) : driver::reserve_addresses(min_bytes);
}

std::unique_ptr<PendingRelease> PageBacking::prepare_release(Block* free_block, Extent part) {
  const Extent released_range = get_whole_pages(part);
  if (released_range.empty()) return nullptr;
  const std::span<Page> pages = get_pages(released_range);
  auto release = std::make_unique<PageRelease>(*this);
  release->pages.reserve(pages.size());
  const RecordGuard guard(context_.records);
  if (aliases_ != nullptr) release->aliases = aliases_->prepare_page_unmapping(released_range);

  std::ranges::move(pages, std::back_inserter(release->pages));
  const auto first = pages_.begin() + (pages.data() - pages_.data());
  pages_.erase(first, first + std::ssize(pages));
  release->block = free_block->owner->allocate_range(free_block, released_range);
  release->block->state = BlockState::kReleasing;
  return release;
}

void PageBacking::mark_unmapped(Block* block) noexcept {
  SizeIndex& gaps = select_gaps(block->address);
  block->state = BlockState::kUnmapped;
  if (block->prev->state == BlockState::kUnmapped) {
    gaps.remove(block->prev);
    context_.records.merge_with_previous(block);
  }
  if (block->next->state == BlockState::kUnmapped) {
    block = block->next;
    gaps.remove(block);
    context_.records.merge_with_previous(block);
  }
  if (block->spans_whole_region()) {
    ranges_.erase(std::ranges::find(ranges_, block->prev, &Range::sentinel));
    context_.records.destroy_region(block);
  } else {
    gaps.insert(block);
  }
}

// Returns the index of the first page that ends after `address`.
std::size_t PageBacking::find_page_index(Address address) const {
  const auto get_end = [](const Page& page) { return page.extent().end; };
  return static_cast<std::size_t>(std::ranges::upper_bound(pages_, address, {}, get_end) -
                                  pages_.begin());
}

Extent PageBacking::get_whole_pages(Extent mapped_range) const {
  const Extent first = pages_[find_page_index(mapped_range.begin)].extent();
  const Extent last = mapped_range.end <= first.end
                          ? first
                          : pages_[find_page_index(mapped_range.end - 1)].extent();
  return {mapped_range.begin == first.begin ? first.begin : first.end,
          mapped_range.end == last.end ? last.end : last.begin};
}

std::span<Page> PageBacking::get_pages(Extent extent) {
  const std::size_t first = find_page_index(extent.begin);
  return std::span(pages_).subspan(first, find_page_index(extent.end - 1) + 1 - first);
}

std::vector<const Block*> PageBacking::get_regions() const {
  std::vector<const Block*> sentinels(ranges_.size());
  std::ranges::transform(ranges_, sentinels.begin(), &Range::sentinel);
  return sentinels;
}

void PageBacking::grant_peer_access(int peer) {
  for (const Page& page : pages_) driver::grant_access(page.extent(), std::array{peer});
}

}  // namespace snugfit
