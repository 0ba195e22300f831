// An expression tree in the notation of C++ source.
#pragma once

#include <string>

#include "analysis/slice/link.h"

namespace cudarr::chain {

std::string format_expression(const ExpressionTree& tree);

}  // namespace cudarr::chain
