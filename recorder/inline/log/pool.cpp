#include "recorder/inline/log/pool.h"

#include <algorithm>
#include <atomic>

#include "recorder/inline/log/log_reader.h"

namespace cudarr {
namespace {

// Warps that hold every page may be waiting at barriers for warps that have none.
constexpr std::chrono::milliseconds kStarvationTimeout(500);

uint32_t count_control_pages(uint32_t page_size) { return (sizeof(PoolControl) + page_size - 1) / page_size; }

uint32_t load_acquire(uint32_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }
void store_release(uint32_t& word, uint32_t value) { std::atomic_ref(word).store(value, std::memory_order_release); }

}  // namespace

uint64_t Pool::get_required_size(uint32_t pages, uint32_t page_size) {
  return uint64_t{count_control_pages(page_size) + pages} * page_size;
}

Pool::Pool(const LogMemory& memory, std::span<uint8_t> bytes) : memory_(memory), bytes_(bytes) {
  for (uint32_t page = count_control_pages(memory.page_size); page < bytes.size() / memory.page_size; ++page)
    grant_page(page);
}

std::span<uint8_t> Pool::get_page_bytes(const Page& page) const {
  return bytes_.subspan(size_t{page.number} * memory_.page_size, memory_.page_size);
}

std::span<const uint8_t> Pool::get_page(DeviceAddress address) const {
  return get_page_bytes({static_cast<uint32_t>((address - memory_.pool) / memory_.page_size)});
}

std::optional<DeviceAddress> Pool::find_page(const std::function<bool(const PageHeader&)>& matches) const {
  const auto found = std::ranges::find_last_if(
      pages_, [&](const Page& page) { return matches(read_page_header(get_page_bytes(page))); });
  if (found.empty()) return std::nullopt;
  return memory_.pool + (uint64_t{found.front().number} * memory_.page_size);
}

void Pool::set_block_limit(uint32_t copy, uint32_t blocks) { store_release(control().block_limit[copy], blocks); }

void Pool::grant_page(uint32_t page) {
  if (page != 0) std::ranges::fill(get_page_bytes(pages_.emplace_back(page)).first(sizeof(PageHeader)), 0);
  ++granted_ticket_count_;
  store_release(control().page_grants[granted_ticket_count_ % PoolControl::kGrantCount],
                page << 16 | (granted_ticket_count_ & 0xffff));
}

Result<> Pool::read(Page& page, uint32_t cursor, const Reader& reader) {
  const std::span<const uint8_t> bytes = get_page_bytes(page);
  // A log begins with its cursor at kSlack, but in a later page a record can end there.
  const uint32_t start = (read_page_header(bytes).copy & 1) != 0 ? kSlack : kSlack - 1;
  const uint32_t consumed = std::max(page.consumed, start);
  page.consumed = std::max(consumed, cursor);
  CUDARR_TRY(exited, reader(bytes, consumed, page.consumed));
  page.exited = exited;
  return {};
}

Result<bool> Pool::drain(const Reader& reader, bool stopped) {
  // Looking at later pages first makes sure that a warp's earlier ones are seen as ready too.
  struct Ready {
    uint32_t cursor = 0;
    bool is_final = false;
  };
  std::vector<Ready> ready(pages_.size());
  for (size_t i = pages_.size(); i-- > 0;) {
    auto& header = *reinterpret_cast<PageHeader*>(get_page_bytes(pages_[i]).data());
    ready[i].is_final = load_acquire(header.final_cursor) != 0;
    const uint32_t full = ready[i].is_final || stopped ? load_acquire(header.full) : 0;
    if (const uint32_t saved_cursor = full != 0 ? full : load_acquire(header.exit); saved_cursor != 0)
      ready[i].cursor = memory_.to_page_offset(saved_cursor);
  }

  std::vector<uint32_t> freed;
  bool any = false;
  for (size_t i = 0; i < ready.size(); ++i) {
    if (ready[i].is_final || ready[i].cursor > pages_[i].consumed) {
      CUDARR_CHECK(read(pages_[i], ready[i].cursor, reader));
      any = true;
    }
    if (!stopped && (pages_[i].exited || ready[i].is_final)) freed.push_back(std::exchange(pages_[i].number, 0));
  }
  std::erase_if(pages_, [](const Page& page) { return page.number == 0; });
  for (const uint32_t page : freed) grant_page(page);
  if (!stopped && freed.empty())
    refuse_if_starved();
  else
    last_grant_time_ = std::chrono::steady_clock::now();
  return any;
}

void Pool::refuse_if_starved() {
  const auto pending_ticket_count = static_cast<int32_t>(load_acquire(control().latest_ticket) - granted_ticket_count_);
  const auto now = std::chrono::steady_clock::now();
  if (pending_ticket_count <= 0 && refusal_count_ == 0) last_grant_time_ = now;
  if (now - last_grant_time_ < kStarvationTimeout) return;
  for (int32_t i = 0; i < pending_ticket_count; ++i, ++refusal_count_) grant_page(0);
}

Result<> Pool::read_up_to(DeviceAddress cursor, const Reader& reader) {
  const auto page = std::ranges::find(pages_, (cursor - memory_.pool) / memory_.page_size, &Page::number);
  // The header of a reclaimed page has been cleared.
  if (page == pages_.end() || read_page_header(get_page_bytes(*page)).launch == 0) return {};
  CUDARR_CHECK(read(*page, cursor.value % memory_.page_size, reader));
  return {};
}

}  // namespace cudarr
