// Turns messages into bytes and back. Both ends come from one build, so there are no versions.
#pragma once

#include <cstring>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "common/byte_reader.h"
#include "common/ids.h"

namespace cudarr::protocol {

// The members of a struct that cannot be copied as bytes.
template <class T>
inline constexpr auto kMembers = nullptr;

template <class T>
concept Variant = requires { std::variant_size<T>::value; };
template <class T>
concept Sequence = requires(T sequence) { sequence.resize(0); };

// Each message follows its length.
using Length = uint32_t;

template <class T>
void put(Bytes& out, const T& value) {
  const auto append = [&out](const void* data, size_t size) {
    out.insert(out.end(), static_cast<const uint8_t*>(data), static_cast<const uint8_t*>(data) + size);
  };
  if constexpr (Variant<T>) {
    out.push_back(value.index());
    std::visit([&out](const auto& alternative) { put(out, alternative); }, value);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    append(&value, sizeof value);
  } else if constexpr (Sequence<T>) {
    put(out, static_cast<Length>(value.size()));
    if constexpr (sizeof(value[0]) == 1) {
      append(value.data(), value.size());
    } else {
      for (const auto& element : value) put(out, element);
    }
  } else {
    std::apply([&](auto... member) { (put(out, value.*member), ...); }, kMembers<T>);
  }
}

template <class T>
bool get(ByteReader& in, T& value) {
  if constexpr (Variant<T>) {
    const size_t index = in.read<uint8_t>();
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return ((index == kIndex && get(in, value.template emplace<kIndex>())) || ...);
    }(std::make_index_sequence<std::variant_size_v<T>>());
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    value = in.read<T>();
    return !in.failed();
  } else if constexpr (Sequence<T>) {
    const auto count = in.read<Length>();
    if (in.failed() || count > in.remaining()) return false;
    if constexpr (sizeof(value[0]) == 1) {
      const auto bytes = in.read_bytes(count);
      value.assign(bytes.begin(), bytes.end());
      return true;
    } else {
      value.resize(count);
      return std::ranges::all_of(value, [&in](auto& element) { return get(in, element); });
    }
  } else {
    return std::apply([&](auto... member) { return (get(in, value.*member) && ...); }, kMembers<T>);
  }
}

// Replaces `out` with the message and its length.
template <class T>
void encode(const T& message, Bytes& out) {
  out.resize(sizeof(Length));
  put(out, message);
  const Length length = out.size() - sizeof(Length);
  std::memcpy(out.data(), &length, sizeof length);
}

// From the bytes that follow the length.
template <class T>
std::optional<T> decode(std::span<const uint8_t> bytes) {
  ByteReader in(bytes);
  std::optional<T> message(std::in_place);
  if (!get(in, *message) || !in.at_end()) message.reset();
  return message;
}

}  // namespace cudarr::protocol
