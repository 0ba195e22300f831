// Splits source text into words, strings and comments, for syntax highlighting and for redacting names and paths.
#pragma once

#include <string_view>
#include <vector>

namespace cudarr {

struct SourceToken {
  enum Kind : char { kOther = ' ', kName = 'a', kKeyword = 'k', kNumber = 'n', kString = 's', kComment = 'c' };
  Kind kind = kOther;  // A keyword is also a type or built-in of the language or of CUDA.
  std::string_view text;
};

// The tokens cover all of the text. It is read as Python if the path ends in ".py", and otherwise as CUDA C++.
std::vector<SourceToken> tokenize_source(std::string_view text, std::string_view path);

}  // namespace cudarr
