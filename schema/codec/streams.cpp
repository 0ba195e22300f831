#include "schema/codec/streams.h"

#include <algorithm>

#include "common/byte_writer.h"
#include "schema/container/compression.h"

namespace cudarr {

Bytes join_streams(const OutStreams& streams) {
  constexpr size_t kMaxUncompressedSize = 32;
  Bytes concatenated;
  for (const Bytes& stream : streams) {
    const Bytes frame = stream.size() > kMaxUncompressedSize ? compress(stream, CompressionLevel::kFast) : Bytes();
    const bool compressed = !frame.empty() && frame.size() < stream.size();
    const Bytes& stored = compressed ? frame : stream;
    append_uleb(concatenated, (stored.size() * 2) + (compressed ? 1 : 0));
    append_bytes(concatenated, stored);
  }
  return concatenated;
}

Result<InStreams> InStreams::split(std::span<const uint8_t> concatenated, size_t count) {
  ByteReader reader(concatenated);
  MemoryBudget budget(kMaxStreamBytes);
  InStreams streams;
  streams.readers_.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t header = reader.read_uleb();
    std::span<const uint8_t> stream = reader.read_bytes(header / 2);
    if (reader.failed()) return fail("it ends too early");
    if (header % 2 != 0) {
      CUDARR_TRY(decompressed, decompress(stream, budget));
      stream = streams.decompressed_.emplace_back(std::move(decompressed));
    }
    streams.readers_.emplace_back(stream);
  }
  return streams;
}

bool InStreams::is_fully_consumed() const {
  return std::ranges::all_of(readers_, [](const ByteReader& reader) { return reader.at_end() && !reader.failed(); });
}

}  // namespace cudarr
