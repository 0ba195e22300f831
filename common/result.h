// What can fail returns a Result. Only a broken invariant asserts.
#pragma once

#include <expected>
#include <string>
#include <utility>

#include "common/format.h"

namespace cudarr {

struct Error {
  std::string message;  // What failed, on what, and what to do next.
};

template <class T = void>
using Result = std::expected<T, Error>;

template <class... Args>
std::unexpected<Error> fail(std::format_string<Args...> text, Args&&... args) {
  return std::unexpected(Error{format_text(text, std::forward<Args>(args)...)});
}

}  // namespace cudarr

// Returns the error of a Result from the enclosing function.
#define CUDARR_CHECK(result)                                                               \
  do {                                                                                     \
    if (auto&& checked_ = (result); !checked_) return std::unexpected((checked_).error()); \
  } while (false)

// Declares `name` as the value of a Result, or returns its error.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CUDARR_TRY(name, result)                                                \
  auto name##_result = (result);                                                \
  if (!name##_result) return std::unexpected(std::move(name##_result).error()); \
  auto& name = *name##_result
// NOLINTEND(bugprone-macro-parentheses)
