// Values as a tree that an editor expands.
#pragma once

#include "cli/dap/target.h"

namespace cudarr::dap {

struct ListedScope {
  std::string_view name, hint;
  int64_t reference = 0;
};

struct Variable {
  std::string name, text, type;
  std::string expression;  // That gives the same value; empty if none does.
  std::string memory;      // A reference to its target if it is a pointer, and otherwise to its own address.
  int64_t reference = 0;   // To its parts; 0 if it has none.
  uint64_t elements = 0;   // Of an array.
};

struct Page {
  bool named = true, indexed = true;
  uint64_t start = 0;
  uint64_t count = 0;  // 0 is all.
};

struct ScopedExpression {
  FrameContext frame_context;
  std::string expression;
};

class Variables {
 public:
  explicit Variables(Target& target) : target_(target) {}

  void clear_handles() { nodes_.clear(); }  // At each stop.

  Result<std::vector<ListedScope>> list_scopes(const FrameContext& frame_context);
  Result<std::vector<Variable>> list_children(int64_t reference, Page page, bool hexadecimal);
  Result<Variable> evaluate(const ScopedExpression& subject, bool hexadecimal);
  Result<ScopedExpression> find_scoped_expression(int64_t reference, const std::string& name);

 private:
  enum class Kind : uint8_t { kValue, kLocals, kArguments, kCoordinates, kRegisters };

  struct Part {
    std::string name, expression;
    Value value;
  };

  struct Node {
    FrameContext frame_context;
    Kind kind = Kind::kValue;
    Part parent_value;                               // For kValue.
    std::map<std::string, std::string> expressions;  // Of the parts that have been listed, by name.
  };

  Result<Node*> find_node(int64_t reference);
  Result<std::vector<Part>> get_named_children(const Node& node, const Scope& scope);
  Result<std::vector<Part>> evaluate_all(const std::vector<std::string>& expressions);
  Result<Part> dereference(const Part& pointer, const Scope& scope);
  Result<Variable> make_variable(Part part, const FrameContext& frame_context, const Scope& scope,
                                 const Format& format);

  Target& target_;
  Handles<Node> nodes_;
};

}  // namespace cudarr::dap
