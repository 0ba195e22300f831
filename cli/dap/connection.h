// The protocol's messages on standard input and output: a header with Content-Length, an empty line, and a body.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/result.h"

namespace cudarr::dap {

// The fields of a request that are needed while it is still queued.
struct RequestSummary {
  std::optional<int64_t> sequence;
  bool is_pause = false;
  std::optional<int64_t> cancelled_sequence;
};

// A thread reads ahead, so that InterruptCatcher::interrupted() holds while the current request should stop: it was
// cancelled, a pause is waiting, or the client is gone.
class Connection {
 public:
  explicit Connection(RequestSummary (*summarize)(std::string_view body));

  // Nothing at the end of the input. After an error, the start of the next message cannot be found.
  Result<std::optional<std::string>> receive();
  static void send(std::string_view body);

 private:
  struct MessageQueue;
  std::shared_ptr<MessageQueue> queue_;
};

}  // namespace cudarr::dap
