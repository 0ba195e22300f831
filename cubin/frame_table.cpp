#include "cubin/frame_table.h"

#include <dwarf.h>

#include <algorithm>

#include "common/byte_reader.h"
#include "cubin/module.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

// Runs the programs of a CIE and an FDE.
class CfiInterpreter {
 public:
  explicit CfiInterpreter(const Function& function) : function_(function) {
    rule_.first = function.first;
    rule_.frame_register = kStackPointer;
  }

  std::vector<UnwindRule> run(ByteReader cie, ByteReader program) && {
    const auto version = cie.read<uint8_t>();
    cie.read_string();
    if (version >= 4) cie.read_bytes(2);
    code_factor_ = cie.read_uleb();
    data_factor_ = cie.read_sleb();
    return_column_ = version == 1 ? cie.read<uint8_t>() : cie.read_uleb();
    return_register_ = decode_dwarf_register(return_column_);
    rule_.wide_return = return_register_.has_value();
    if (!execute(cie) || !execute(program)) return_register_.reset();
    emit_rule();
    return std::move(rules_);
  }

 private:
  // False at an opcode that NVIDIA's compilers are not known to write.
  bool execute(ByteReader& program) {
    while (!program.at_end())
      if (!execute_opcode(program.read<uint8_t>(), program)) return false;
    return !program.failed();
  }

  bool execute_opcode(uint8_t opcode, ByteReader& operands) {
    switch (opcode) {
      case DW_CFA_nop:
        return true;
      case DW_CFA_advance_loc4:
        advance(operands.read<uint32_t>());
        return true;
      case DW_CFA_def_cfa: {
        const auto reg = decode_dwarf_register(operands.read_uleb());
        rule_.frame_register = reg.value_or(kStackPointer);
        rule_.frame_offset = static_cast<int32_t>(operands.read_uleb());
        return reg.has_value();
      }
      case DW_CFA_offset_extended: {
        const auto reg = clear_register_rule(operands.read_uleb());
        const auto offset = static_cast<int32_t>(operands.read_uleb() * static_cast<uint64_t>(data_factor_));
        if (reg) rule_.saved.push_back({*reg, offset});
        return true;
      }
      case DW_CFA_register: {
        const auto reg = clear_register_rule(operands.read_uleb());
        const auto saved_in = decode_dwarf_register(operands.read_uleb());
        if (reg && saved_in) moved_[*reg] = *saved_in;
        return saved_in.has_value();
      }
      case DW_CFA_restore_extended:
      case DW_CFA_same_value:
      case DW_CFA_undefined:
        clear_register_rule(operands.read_uleb());
        return true;
      case DW_CFA_expression:  // Written where an epilogue has just loaded the register again.
        clear_register_rule(operands.read_uleb());
        operands.read_bytes(operands.read_uleb());
        return true;
      case DW_CFA_val_expression: {
        const uint64_t column = operands.read_uleb();
        const ByteReader expression(operands.read_bytes(operands.read_uleb()));
        return column != return_column_ || parse_relative_return(expression);
      }
      default:
        return false;
    }
  }

  // A callee that was cloned into its kernel returns to: the kernel's address, plus a register.
  bool parse_relative_return(ByteReader expression) {
    if (expression.read<uint8_t>() != DW_OP_addr) return false;
    rule_.return_base = DeviceAddress(expression.read<uint64_t>());
    if (expression.read<uint8_t>() != DW_OP_bregx) return false;
    return_register_ = decode_dwarf_register(expression.read_uleb());
    rule_.return_base = rule_.return_base + expression.read_sleb();
    rule_.wide_return = false;
    return expression.read<uint8_t>() == DW_OP_plus && expression.at_end();
  }

  std::optional<Register> clear_register_rule(uint64_t number) {
    const auto reg = decode_dwarf_register(number);
    std::erase_if(rule_.saved, [&](const SavedRegister& saved) { return saved.reg == reg; });
    if (reg) moved_.erase(*reg);
    return reg;
  }

  // An UnwindRule cannot describe a pair whose halves were moved to non-adjacent registers.
  std::optional<Register> locate_return_register() const {
    const auto locate = [&](Register reg) { return moved_.contains(reg) ? moved_.at(reg) : reg; };
    if (!return_register_ || (rule_.wide_return && locate(*return_register_ + 1) != locate(*return_register_) + 1))
      return std::nullopt;
    return locate(*return_register_);
  }

  // A negative `distance` is encoded as a large one, which wraps around in 32 bits.
  void advance(uint32_t distance) {
    emit_rule();
    offset_ += distance * code_factor_;
  }

  void emit_rule() {
    const uint32_t instruction = offset_ / kInstructionBytes;
    if (instruction >= function_.count) return;
    rule_.return_register = locate_return_register();
    const InstructionIndex first = function_.first + instruction;
    while (!rules_.empty() && rules_.back().first >= first) rules_.pop_back();
    if (!rules_.empty()) {
      rule_.first = rules_.back().first;
      if (rule_ == rules_.back()) return;
    }
    rule_.first = first;
    rules_.push_back(rule_);
  }

  const Function& function_;
  uint64_t code_factor_ = 1;
  int64_t data_factor_ = 1;
  uint64_t return_column_ = 0;
  std::optional<Register> return_register_;
  std::map<Register, Register> moved_;  // From a register of the caller to the one that it is saved in.
  uint32_t offset_ = 0;
  UnwindRule rule_;
  std::vector<UnwindRule> rules_;
};

}  // namespace

std::optional<Register> decode_dwarf_register(uint64_t number) {
  const uint64_t index = number & 0xffffff;
  const auto make = [&](RegisterKind kind, unsigned count) {
    return index < count ? std::optional(Register{kind, static_cast<uint8_t>(index)}) : std::nullopt;
  };
  switch (number >> 24) {
    case 2:
      return make(RegisterKind::kPredicate, 7);
    case 5:
      return make(RegisterKind::kGeneral, 255);
    case 9:
      return make(RegisterKind::kUniformPredicate, 7);
    case 11:
      return make(RegisterKind::kUniform, 255);
    default:
      return std::nullopt;
  }
}

// Each function has a CIE of its own, just before its FDE. The FDE's pointer to it is not used, because linking leaves
// it stale.
FrameTable::FrameTable(std::span<const uint8_t> debug_frame) {
  std::span<const uint8_t> cie;
  for (ByteReader reader(debug_frame); reader.read<uint32_t>() == DWARF3_LENGTH_64_BIT;) {
    ByteReader entry(reader.read_bytes(reader.read<uint64_t>()));
    if (entry.read<uint64_t>() == DW_CIE_ID_64) {
      cie = entry.read_bytes(entry.remaining());
      continue;
    }
    const DeviceAddress start(entry.read<uint64_t>());
    entry.read<uint64_t>();  // Its size.
    if (!entry.failed()) entries_.emplace(start, Entry{cie, entry.read_bytes(entry.remaining())});
  }
}

std::vector<UnwindRule> FrameTable::get_unwind_rules(const Code& code, const Function& function) const {
  const auto found = entries_.find(code[function.first].address);
  const Entry entry = found == entries_.end() ? Entry{} : found->second;
  return CfiInterpreter(function).run(ByteReader(entry.cie), ByteReader(entry.program));
}

}  // namespace cudarr
