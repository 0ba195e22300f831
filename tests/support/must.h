// Returns the value of a Result, or throws its error.
#pragma once

#include <stdexcept>
#include <utility>

#include "common/result.h"

namespace cudarr::test {

// GoogleTest reports the exception, with its message, as the test's failure.
template <class T>
T value_or_throw(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace cudarr::test
