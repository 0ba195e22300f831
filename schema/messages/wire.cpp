#include "schema/messages/wire.h"

#include <stdexcept>
#include <trace.capnp.c++>  // NOLINT(bugprone-suspicious-include): it too needs what wire.h declares first.

#include "schema/container/compression.h"

namespace cudarr::wire {

void throw_invalid_message(std::string_view reason) { throw std::invalid_argument(std::string(reason)); }

void consume_budget(MemoryBudget& budget, uint64_t count, uint64_t size) {
  if (const auto consumed = budget.consume(count, size); !consumed) throw_invalid_message(consumed.error().message);
}

Bytes write_message(const std::function<void(capnp::MessageBuilder&)>& build) {
  capnp::MallocMessageBuilder message;
  build(message);
  const auto words = capnp::messageToFlatArray(message);
  return compress({words.asBytes().begin(), words.asBytes().size()}, CompressionLevel::kHigh);
}

Result<> read_message(EncodedFrame frame, MemoryBudget& budget,
                      const std::function<void(capnp::MessageReader&)>& read) {
  CUDARR_TRY(bytes, decompress(frame, budget));
  CUDARR_CHECK(MemoryBudget(budget).consume(bytes.size()));  // Its texts are copied out while it is still held.
  const kj::ArrayPtr words(reinterpret_cast<const capnp::word*>(bytes.data()), bytes.size() / sizeof(capnp::word));
  if (words.size() == 0) return fail("it holds no message");
  try {
    // Each part is read once, so this limit stops a message whose pointers refer to the same bytes repeatedly.
    // Testing a pointer into another segment with hasX() reads its landing pad again. At most half the words are pads.
    capnp::FlatArrayMessageReader message(words, {.traversalLimitInWords = words.size() + (words.size() / 2) + 64});
    read(message);
    return {};
  } catch (const std::invalid_argument& invalid_message) {
    return fail("{}", invalid_message.what());
  } catch (const kj::Exception&) {
    return fail("its message is not well formed");
  }
}

uint16_t put_register(std::optional<Register> reg) {
  return reg ? (std::to_underlying(reg->kind) + 1) << 8 | reg->number : 0;
}

std::optional<Register> get_optional_register(uint16_t number) {
  return number != 0 ? std::optional(get_register(number)) : std::nullopt;
}

Register get_register(uint16_t number) {
  const Register reg{static_cast<RegisterKind>((number >> 8) - 1), static_cast<uint8_t>(number)};
  if (!is_valid_register(reg)) throw_invalid_message("it names a register that does not exist");
  return reg;
}

}  // namespace cudarr::wire
