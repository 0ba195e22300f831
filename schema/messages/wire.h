// What the messages_*.cpp files share. Only they include this, and with it Cap'n Proto.
#pragma once

#include <kj/string.h>

// Before 0.10, capnp/blob.h needs this comparison in order to compile as C++20 or later.
#include <capnp/common.h>
#if CAPNP_VERSION < 10000
namespace kj {
inline bool operator==(const char* a, const StringPtr& b) { return b == StringPtr(a); }
}  // namespace kj
#endif

#include <capnp/message.h>
#include <capnp/serialize.h>
#include <trace.capnp.h>

#include <functional>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "schema/messages/messages.h"

namespace cudarr::wire {

// Cap'n Proto reports a bad message by throwing, so the code that walks one does too, and read_message catches both.
[[noreturn]] void throw_invalid_message(std::string_view reason);

Bytes write_message(const std::function<void(capnp::MessageBuilder&)>& build);
Result<> read_message(EncodedFrame frame, MemoryBudget& budget, const std::function<void(capnp::MessageReader&)>& read);

template <class Root, class Build>
Bytes write_root(Build build) {
  return write_message([&](capnp::MessageBuilder& message) { build(message.initRoot<Root>()); });
}

template <class Root, class Read>
Result<> read_root(EncodedFrame frame, MemoryBudget& budget, Read read) {
  return read_message(frame, budget, [&](capnp::MessageReader& message) { read(message.getRoot<Root>()); });
}

void consume_budget(MemoryBudget& budget, uint64_t count, uint64_t size);

// Fills a list that has been given the size of `items`.
template <class List, class Items, class Put>
void put_all(List list, const Items& items, Put put) {
  unsigned index = 0;
  for (const auto& item : items) put(list[index++], item);
}

template <class List, class T, class Get>
void get_all(const List& list, MemoryBudget& budget, std::vector<T>& items, Get get) {
  consume_budget(budget, list.size(), sizeof(T));
  if (items.empty()) items.reserve(list.size());
  for (const auto& item : list) items.push_back(get(item));
}

// Reads a flat list as consecutive slices.
template <class List>
class FlatListReader {
 public:
  FlatListReader(List list, MemoryBudget& budget) : list_(list), budget_(budget) {}

  template <class T, class Fill>
  void fill_next(uint32_t count, std::vector<T>& items, Fill fill) {
    if (count > list_.size() - read_count_) throw_invalid_message("a list is too short");
    consume_budget(budget_, count, sizeof(T));
    items.reserve(count);
    for (uint32_t i = 0; i < count; ++i) fill(list_[read_count_++], items.emplace_back());
  }

  template <class T, class Get>
  void read_next(uint32_t count, std::vector<T>& items, Get get) {
    fill_next(count, items, [&](const auto& from, T& to) { to = get(from); });
  }

 private:
  List list_;
  MemoryBudget& budget_;
  uint32_t read_count_ = 0;
};

inline capnp::Text::Reader put(const std::string& text) { return {text.c_str(), text.size()}; }
inline capnp::Data::Reader put(const Bytes& bytes) { return {bytes.data(), bytes.size()}; }
inline std::string get(capnp::Text::Reader text) { return {text.begin(), text.size()}; }
inline Bytes get(capnp::Data::Reader data) { return {data.begin(), data.end()}; }

// The enumerations of trace.capnp have the same values as their C++ counterparts.
template <class Wire, class Enum>
Wire put_enum(Enum value) {
  return static_cast<Wire>(value);
}

template <class Enum, class Wire>
Enum get_enum(Wire value, Enum last) {
  if (std::to_underlying(value) > std::to_underlying(last)) throw_invalid_message(kNeedsNewerReader);
  return static_cast<Enum>(value);
}

template <class T>
uint64_t put_optional(const std::optional<T>& item) {
  if constexpr (std::is_integral_v<T>)
    return item ? uint64_t{*item} + 1 : 0;
  else
    return item ? uint64_t{item->value} + 1 : 0;
}

template <class T>
std::optional<T> get_optional(uint64_t number) {
  return number != 0 ? std::optional(T(number - 1)) : std::nullopt;
}

uint16_t put_register(std::optional<Register> reg);
std::optional<Register> get_optional_register(uint16_t number);
Register get_register(uint16_t number);

}  // namespace cudarr::wire
