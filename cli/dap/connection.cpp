#include "cli/dap/connection.h"

#include <poll.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <iostream>
#include <mutex>
#include <thread>

#include "cli/debugger/arguments.h"
#include "common/strings.h"
#include "common/system.h"
#include "common/text.h"

namespace cudarr::dap {
namespace {

constexpr size_t kMaxHeaderLineLength = 4096;
constexpr uint64_t kMaxBodySize = uint64_t{16} << 20;
constexpr std::string_view kLengthField = "Content-Length:";

// Not std::cin, which must not be in use when the program exits.
class MessageReader {
 public:
  Result<std::optional<std::string>> read_message() {
    std::optional<uint64_t> length;
    for (bool has_header_field = false;;) {
      CUDARR_TRY(line, read_header_line());
      if (!line && !has_header_field && trim(buffer_).empty()) return std::nullopt;
      if (!line) return fail("the input ends in the header of a message");
      if (line->empty() && has_header_field) break;
      if (line->empty()) continue;
      has_header_field = true;
      if (!line->contains(':') || line->starts_with('{'))
        return fail("--dap is for editors, and expected a Content-Length header instead of \"{}\"", *line);
      if (strncasecmp(line->c_str(), kLengthField.data(), kLengthField.size()) != 0) continue;
      const auto number = parse_number(trim(std::string_view(*line).substr(kLengthField.size())));
      if (!number || *number > kMaxBodySize)
        return fail("\"{}\" gives no length of at most {}", *line, format_size(kMaxBodySize));
      length = *number;
    }
    if (!length) return fail("the header of a message has no Content-Length");
    while (buffer_.size() < *length) {
      CUDARR_TRY(more, fill_buffer());
      if (!more) return fail("the input ends after {} of a message's {} bytes", buffer_.size(), *length);
    }
    return take(*length);
  }

 private:
  Result<std::optional<std::string>> read_header_line() {
    while (!buffer_.contains('\n') && buffer_.size() <= kMaxHeaderLineLength) {
      CUDARR_TRY(more, fill_buffer());
      if (!more) return std::nullopt;
    }
    const size_t end = buffer_.find('\n');
    if (end > kMaxHeaderLineLength) return fail("a header is longer than {}", format_size(kMaxHeaderLineLength));
    return std::string(trim(take(end + 1)));
  }

  Result<bool> fill_buffer() {
    std::array<char, 16384> bytes;
    const ssize_t count = TEMP_FAILURE_RETRY(read(STDIN_FILENO, bytes.data(), bytes.size()));
    if (count < 0) return fail("cannot read standard input: {}", describe_errno());
    buffer_.append(bytes.data(), count);
    return count > 0;
  }

  std::string take(size_t count) {
    std::string taken = buffer_.substr(0, count);
    buffer_.erase(0, count);
    return taken;
  }

  std::string buffer_;
};

void wait_for_stdout_hangup() {
  pollfd output{.fd = STDOUT_FILENO};
  TEMP_FAILURE_RETRY(poll(&output, 1, -1));
}

}  // namespace

struct Connection::MessageQueue {
  struct Message {
    std::string body;
    RequestSummary summary;
  };

  void read_all(RequestSummary (*summarize)(std::string_view)) {
    MessageReader input;
    auto next = input.read_message();
    for (; next && *next; next = input.read_message()) {
      const RequestSummary request_summary = summarize(**next);
      update_and_notify([&] { pending.push_back({std::move(**next), request_summary}); });
    }
    update_and_notify([&] { end = std::move(next); });
    // A script may end its input and still wait for the responses.
    wait_for_stdout_hangup();
    update_and_notify([&] { is_client_gone = true; });
  }

  void update_and_notify(const auto& update) {
    const std::scoped_lock lock(mutex);
    update();
    update_interrupt_flag();
    changed.notify_one();
  }

  void update_interrupt_flag() const {
    const auto interrupts = [&](const Message& later) {
      return later.summary.is_pause || (current_sequence && later.summary.cancelled_sequence == current_sequence);
    };
    InterruptCatcher::set_interrupted(is_client_gone || std::ranges::any_of(pending, interrupts));
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Message> pending;
  std::optional<int64_t> current_sequence;
  std::optional<Result<std::optional<std::string>>> end;  // What receive() gives when no message is left.
  bool is_client_gone = false;
};

Connection::Connection(RequestSummary (*summarize)(std::string_view)) : queue_(std::make_shared<MessageQueue>()) {
  std::thread([inbox = queue_, summarize] { inbox->read_all(summarize); }).detach();
}

Result<std::optional<std::string>> Connection::receive() {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait(lock, [&] { return !queue_->pending.empty() || queue_->end; });
  if (queue_->pending.empty()) return *queue_->end;
  MessageQueue::Message message = std::move(queue_->pending.front());
  queue_->pending.pop_front();
  queue_->current_sequence = message.summary.sequence;
  queue_->update_interrupt_flag();
  return std::move(message.body);
}

void Connection::send(std::string_view body) {
  std::cout << kLengthField << ' ' << body.size() << "\r\n\r\n" << body << std::flush;
}

}  // namespace cudarr::dap
