// One frame of one thread at one position: its registers, the memory that it sees, and its variables.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replayer/expression/catalog.h"
#include "replayer/expression/expression.h"

namespace cudarr {

class ThreadView {
 public:
  // All must outlive this. `reads` may be null.
  ThreadView(Catalog& catalog, const Scope& scope, ValueDependencies* reads = nullptr)
      : catalog_(catalog), scope_(scope), reads_(reads) {}

  const Code& code() const { return scope_.cursor.code(); }
  const Warp& warp() const { return scope_.cursor.warp(); }
  unsigned lane() const { return scope_.lane; }
  Result<DebugInfo*> get_debug_info() { return catalog_.get_debug_info(code()); }
  Result<const Frame*> get_frame();  // Null if the thread has exited.
  Result<Value> get_program_counter();
  Result<Value> get_error_pc();  // The instruction that the hardware reports for the warp's fault.

  Result<Value> read_registers(std::span<const Register> registers, const Type* type);
  Result<> load_value(Value& value);  // Reads an unread value from memory.

  // Pointers are generic addresses wherever the recording has the address windows.
  Value make_pointer(const MemoryExtent& extent, const Type* pointer_type) const;
  Value make_pointee(const Value& pointer, const Type* type) const;  // Unread.

  // These may be unread.
  Result<std::optional<Value>> find_variable(std::string_view name);  // A local, a parameter, or a member of *this.
  Result<std::optional<Value>> find_global(std::string_view name);    // A variable, an enumerator or a function.
  Result<std::vector<NamedValue>> list_variables(bool parameters);

  std::optional<StepPosition> last_known_position() const {
    return last_known_position_;
  }  // The latest from which a dead variable was read.

 private:
  Result<std::span<const DebugVariable>> get_debug_variables();
  Result<std::vector<NamedValue>> get_launch_arguments(bool in_any_frame);
  Result<Value> read_variable(const DebugVariable& variable);
  Result<Value> read_placement(const Placement& storage, const Type* type);
  Result<Value> read_register_parts(std::span<const RegisterLocation> parts, const Type* type, bool preserved);
  Result<Value> read_word(const RegisterLocation& register_location, bool preserved);
  Result<Value> read_register_word(Register reg, bool preserved);
  Result<std::optional<unsigned>> find_location_index(const DebugVariable& variable, DebugInfo& debug);
  Result<std::optional<Value>> find_last_known_value(const DebugVariable& variable, unsigned location);
  std::optional<Value> get_launch_value(const DebugVariable& variable) const;
  const Type* get_code_pointer_type();
  bool is_in_kernel() const;
  bool is_in_prologue() const;

  Catalog& catalog_;
  const Scope& scope_;
  ValueDependencies* reads_;
  std::optional<Frame> innermost_;
  const Frame* frame_ = nullptr;
  std::optional<Cursor> at_call_;
  std::optional<StepPosition> last_known_position_;
};

}  // namespace cudarr
