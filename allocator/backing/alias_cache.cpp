#include "allocator/backing/alias_cache.h"

#include <algorithm>
#include <array>

namespace snugfit {
namespace {

class AliasRelease final : public PendingRelease {
 public:
  std::vector<Unmapping> unmappings;

  bool execute(HeapLock* /*lock*/) noexcept override {
    return std::ranges::all_of(unmappings, &Unmapping::execute);
  }
};

}  // namespace

bool Unmapping::execute() noexcept {
  if (!std::ranges::all_of(mappings, &driver::Mapping::close)) return false;
  if (addresses.use_count() == 1 && !addresses->close()) return false;
  addresses.reset();
  return true;
}

Address AliasCache::create(std::span<const Page* const> pages, std::vector<Extent> runs) {
  const driver::ContextGuard scope(context_.device);
  std::size_t bytes = 0;
  for (const Page* page : pages) bytes += page->extent().size();

  Alias alias;
  alias.mapped.addresses = std::make_shared<driver::Reservation>(driver::reserve_addresses(bytes));
  const Extent range = alias.mapped.addresses->get();
  alias.layout = {++clock_, range.begin, std::move(runs)};
  alias.mapped.mappings.reserve(pages.size());
  alias.pages.reserve(pages.size());
  Address next = range.begin;
  for (const Page* page : pages) {
    const Extent page_extent{next, next + page->extent().size()};
    alias.mapped.mappings.push_back(driver::map(page_extent, page->handle));
    if (page->host_node) driver::grant_cpu_access(page_extent, *page->host_node);
    alias.pages.push_back(page->extent().begin);
    next = page_extent.end;
  }
  driver::grant_access(range, context_.accessing_devices);

  const auto stored = aliases_.emplace(range.begin, std::move(alias)).first;
  try {
    index_.add(stored->second.layout);
  } catch (...) {
    aliases_.erase(stored);
    throw;
  }
  mapping_count_ += pages.size();
  return range.begin;
}

void AliasCache::acquire(Address address) noexcept {
  Alias& alias = find_containing_alias(address);
  ++alias.use_count;
  alias.last_use = ++clock_;
}

void AliasCache::release(Address address, Epoch free_epoch) noexcept {
  Alias& alias = find_containing_alias(address);
  --alias.use_count;
  alias.free_epoch = std::max(alias.free_epoch, free_epoch);
}

std::vector<Unmapping> AliasCache::prepare_page_unmapping(Extent released_range) {
  const auto is_released = [&](Address page) { return released_range.contains({page, page + 1}); };
  std::vector<Alias*> affected;
  std::vector<Unmapping> unmappings;
  for (auto& [address, alias] : aliases_) {
    const auto overlaps = [&](Extent run) { return run.overlaps(released_range); };
    if (std::ranges::none_of(alias.layout.runs, overlaps)) continue;
    affected.push_back(&alias);
    unmappings.push_back({alias.mapped.addresses, {}});
    unmappings.back().mappings.reserve(alias.pages.size());
  }
  for (std::size_t alias_index = 0; alias_index < affected.size(); ++alias_index) {
    Alias& alias = *affected[alias_index];
    for (std::size_t page_index = 0; page_index < alias.pages.size(); ++page_index) {
      driver::Mapping& mapping = alias.mapped.mappings[page_index];
      if (mapping.is_open() && is_released(alias.pages[page_index])) {
        unmappings[alias_index].mappings.push_back(std::move(mapping));
      }
    }
    mark_stale(alias);
  }
  return unmappings;
}

void AliasCache::mark_stale(Alias& alias) noexcept {
  if (std::exchange(alias.is_stale, true)) return;
  ++stale_count_;
  stale_mapping_count_ += alias.pages.size();
  index_.remove(alias.layout);
}

void AliasCache::clear_references() noexcept {
  for (auto& [address, alias] : aliases_) alias.is_referenced = false;
}

void AliasCache::mark_stale_aliases(std::uint64_t allocation_count) {
  if (exceeds_capacity()) {
    std::vector<Alias*> active_aliases;
    for (auto& [address, alias] : aliases_) {
      if (!alias.is_stale) active_aliases.push_back(&alias);
    }
    std::ranges::sort(active_aliases, {}, &Alias::last_use);
    // Evicting down to half the capacity amortizes the sort.
    for (Alias* alias : active_aliases) {
      if (exceeds_capacity(2)) mark_stale(*alias);
    }
  }
  // Hundreds of training steps, so that a loop keeps the aliases that it uses infrequently.
  constexpr std::uint64_t kAllocationsInPeriod = 2'000'000;
  if (allocation_count < period_start_count_ + kAllocationsInPeriod) return;
  for (auto& [address, alias] : aliases_) {
    if (alias.use_count == 0 && alias.last_use <= clock_at_period_start_) mark_stale(alias);
  }
  period_start_count_ = allocation_count;
  clock_at_period_start_ = clock_;
}

std::unique_ptr<PendingRelease> AliasCache::prepare_unused_release(Epoch completed_epoch,
                                                                   bool includes_non_stale) {
  std::vector<Alias*> unused;
  for (auto& [address, alias] : aliases_) {
    const bool is_selected = includes_non_stale ? alias.use_count == 0 : alias.is_prunable();
    if (is_selected && alias.free_epoch <= completed_epoch) unused.push_back(&alias);
  }
  auto release = std::make_unique<AliasRelease>();
  release->unmappings.reserve(unused.size());
  for (Alias* alias : unused) {
    mark_stale(*alias);
    --stale_count_;
    stale_mapping_count_ -= alias->pages.size();
    mapping_count_ -= alias->pages.size();
    release->unmappings.push_back(std::move(alias->mapped));
    aliases_.erase(Address{alias->layout.address});
  }
  if (release->unmappings.empty()) return nullptr;
  return release;
}

bool AliasCache::needs_pruning() const {
  return stale_count_ > 0 && std::ranges::any_of(aliases_, [](const auto& entry) {
           return entry.second.is_prunable();
         });
}

bool AliasCache::has_unused() const {
  return std::ranges::any_of(aliases_,
                             [](const auto& entry) { return entry.second.use_count == 0; });
}

void AliasCache::grant_peer_access(int peer) {
  for (const auto& [address, alias] : aliases_) {
    for (const driver::Mapping& mapping : alias.mapped.mappings) {
      if (mapping.is_open()) driver::grant_access(mapping.get(), std::array{peer});
    }
  }
}

}  // namespace snugfit
