#include "recorder/agent/event_log.h"

#include <link.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "recorder/agent/driver.h"

namespace cudarr::agent {
namespace {

using protocol::Ring;

constexpr size_t kMaxStackCount = 1 << 16;

struct Backtrace {
  std::array<uintptr_t, 64> addresses;
  size_t count = 0;
  const Python* python = nullptr;  // If set, unwinding stops at the interpreter, and Python frames follow.
};

extern "C" const char __ehdr_start, etext;  // NOLINT(bugprone-reserved-identifier): the linker's bounds of the agent.

// compute_backtrace() would load libgcc_s into the program. The agent has its own copy of the unwinder behind it.
Backtrace unwind_program_stack(const Python* python) {
  Backtrace trace{.python = python};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* data) {
        auto& [addresses, count, until] = *static_cast<Backtrace*>(data);
        const uintptr_t address = _Unwind_GetIP(frame);
        if (until != nullptr && until->is_interpreter(address)) return _URC_END_OF_STACK;
        if (address != 0 && (address < handle_to_integer(&__ehdr_start) || address > handle_to_integer(&etext)))
          addresses[count++] = address;
        return count < addresses.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &trace);
  return trace;
}

struct ObjectAddress {
  uintptr_t address = 0;
  std::optional<std::string> object;  // Empty for the program itself.
  uintptr_t offset = 0;
};

std::vector<ObjectAddress> resolve_objects(std::span<const uintptr_t> addresses) {
  std::vector<ObjectAddress> object_addresses;
  for (const uintptr_t address : addresses) object_addresses.push_back({.address = address, .offset = address});
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
          for (ObjectAddress& object_address : *static_cast<std::vector<ObjectAddress>*>(data)) {
            const uintptr_t offset = object_address.address - object->dlpi_addr;
            if (offset - segment.p_vaddr < segment.p_memsz)
              object_address = {object_address.address, object->dlpi_name, offset};
          }
        }
        return 0;
      },
      &object_addresses);
  return object_addresses;
}

}  // namespace

EventLog::EventLog(Mapping ring, const Descriptor& doorbell, uint64_t start_time)
    : ring_(std::move(ring)), doorbell_(doorbell), start_time_(start_time) {
  if (with_stacks_ && python_.is_unsupported()) write(protocol::Lost::kPython);
}

HostEvent EventLog::make_event(EventPayload what, CUstream stream, bool asynchronous) {
  static constinit thread_local uint32_t thread = 0;
  const auto device = static_cast<uint32_t>(get_current_device());
  const StackId stack = with_stacks_ ? get_stack_id() : StackId(0);
  const std::scoped_lock lock(mutex_);
  if (thread == 0) thread = ++thread_count_;
  return {.device = device,
          .thread = thread,
          .stream = get_stream_id(stream),
          .time = get_elapsed_time(),
          .asynchronous = asynchronous,
          .stack = stack,
          .payload = std::move(what)};
}

uint64_t EventLog::get_stream_id(CUstream stream) {
  static constinit thread_local uint64_t per_thread_stream_id = 0;
  if (stream == CU_STREAM_LEGACY) return 0;
  uint64_t& number = stream == CU_STREAM_PER_THREAD ? per_thread_stream_id : stream_ids_[stream];
  if (number == 0) number = ++stream_count_;
  return number;
}

uint64_t EventLog::get_event_id(CUevent event) {
  const std::scoped_lock lock(mutex_);
  uint64_t& number = event_ids_[event];
  if (number == 0) number = ++event_count_;
  return number;
}

void EventLog::remove_event(CUevent event) {
  const std::scoped_lock lock(mutex_);
  event_ids_.erase(event);
}

void EventLog::remove_stream(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  stream_ids_.erase(stream);
}

StackId EventLog::get_stack_id() {
  Python::Stack python;
  python_.read(python);
  const Backtrace trace = unwind_program_stack(python.count != 0 ? &python_ : nullptr);
  const auto addresses = std::span(trace.addresses).first(trace.count);
  std::string key(reinterpret_cast<const char*>(addresses.data()), addresses.size_bytes());
  key.append(reinterpret_cast<const char*>(&python.digest), sizeof python.digest);
  std::unique_lock lock(mutex_);
  if (const auto known = stack_ids_.find(key); known != stack_ids_.end()) return known->second;
  if (stack_ids_.size() >= kMaxStackCount) {
    write_locked(protocol::Lost::kStack);
    return StackId(0);
  }
  lock.unlock();  // A thread may call the driver while it holds the loader's lock.
  const std::vector<ObjectAddress> object_addresses = resolve_objects(addresses);
  lock.lock();

  const auto [entry, is_new] = stack_ids_.try_emplace(key, stack_ids_.size() + 1);
  if (!is_new) return entry->second;
  protocol::Stack stack;
  for (const ObjectAddress& object_address : object_addresses)
    stack.frames.push_back({object_address.offset, object_address.object ? get_object_id(*object_address.object)
                                                                         : protocol::ReturnAddress::kNoObject});
  for (const Python::Frame frame : python.frames()) stack.python.push_back({get_function_id(frame), frame.line});
  write_locked(std::move(stack));
  return entry->second;
}

uint32_t EventLog::get_function_id(Python::Frame frame) {
  const auto [entry, is_new] =
      function_ids_.try_emplace({python_.get_file_name(frame), python_.get_function_name(frame)}, function_ids_.size());
  if (is_new) {
    write_locked(protocol::PythonFunction{entry->first.first, entry->first.second});
    wake_recorder();
  }
  return entry->second;
}

uint32_t EventLog::get_object_id(const std::string& name) {
  const auto [entry, is_new] = object_ids_.try_emplace(name, object_ids_.size());
  if (is_new) {
    const std::unique_ptr<char, decltype(&free)> path(realpath(name.empty() ? "/proc/self/exe" : name.c_str(), nullptr),
                                                      free);
    write_locked(protocol::Object{path ? path.get() : name});
    wake_recorder();
  }
  return entry->second;
}

void EventLog::write(const protocol::LogRecord& record) {
  const std::scoped_lock lock(mutex_);
  write_locked(record);
}

void EventLog::write_locked(const protocol::LogRecord& record) {
  constexpr size_t kQuarter = Ring::kSize / 4;
  protocol::encode(record, encoded_);
  auto& ring = ring_.as<Ring>();
  for (std::span<const uint8_t> rest = encoded_; !rest.empty();) {
    const uint64_t written = ring.written.load(std::memory_order_relaxed);
    const size_t free_bytes = Ring::kSize - (written - ring.consumed.load(std::memory_order_acquire));
    const size_t count = std::min({rest.size(), free_bytes, Ring::kSize - (written % Ring::kSize)});
    std::ranges::copy(rest.first(count), &ring.bytes[written % Ring::kSize]);
    ring.written.store(written + count, std::memory_order_release);
    rest = rest.subspan(count);
    if (free_bytes == 0 || written / kQuarter != (written + count) / kQuarter) wake_recorder();
    if (free_bytes == 0) usleep(200);
  }
}

void EventLog::wake_recorder() const { eventfd_write(doorbell_.get(), 1); }

}  // namespace cudarr::agent
