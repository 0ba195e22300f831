#include "sass/decode/decoder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/format.h"
#include "sass/decode/opcode_table.h"
#include "sass/decode/syntax.h"

namespace cudarr::sass {
namespace {

constexpr unsigned kPredicateCount = 7;
constexpr unsigned kZeroRegister = 255;
constexpr unsigned kMatrixRowBytes = 16;
constexpr unsigned kBarrierBytes = 8;

bool is_predicate(const Token& token) { return token.form == Form::kPredicate; }

void add_registers(std::vector<Register>& list, std::optional<Register> first, unsigned count) {
  for (unsigned i = 0; first && i < count && first->number + i < kZeroRegister; ++i)
    if (std::ranges::find(list, *first + i) == list.end()) list.push_back(*first + i);
}

// Computes the operands and effects of an instruction whose opcode is in the table.
class Decoder {
 public:
  Decoder(const DisassemblyLine& line_info, const Opcode& opcode, Instruction& instruction)
      : line_(line_info), opcode_(opcode), instruction_(instruction) {}

  // Returns false for an unknown form, and leaves the instruction's lists unchanged.
  bool decode(const Statement& statement) {
    if (!parse(statement) || !mark_results() || !set_widths()) return false;
    resolve_label();
    for (Token& token : tokens_) add_effects(token);
    // A move with a mask leaves some lanes of each quad as they were.
    if (instruction_.opcode == "MOV" && tokens_.size() > 2)
      for (const Register reg : instruction_.writes) add_registers(instruction_.reads, reg, 1);
    for (Token& token : tokens_) instruction_.operands.push_back(std::move(token.operand));
    // BAR.ARV waits for no other warp, and SYNCS.TRYWAIT may put its lanes to sleep.
    const bool yields = instruction_.has_modifier("ARV") || instruction_.has_modifier("TRYWAIT");
    instruction_.flow = yields ? Flow::kWarpSync : opcode_.flow;
    return true;
  }

  std::optional<DeviceAddress> target() const { return target_; }

 private:
  bool parse(const Statement& statement) {
    tokens_.reserve(statement.operands.size());
    for (const std::string_view text : statement.operands) {
      std::optional<Token> token = parse_operand(text);
      if (!token) return false;
      if (token->form == Form::kFloat && !tokens_.empty() && tokens_.back().form == Form::kFloat) {
        tokens_.back().operand.text += format_text(", {}", text);  // Two halves of one word.
      } else {
        tokens_.push_back(std::move(*token));
      }
    }
    return true;
  }

  bool mark_results() {
    auto token = tokens_.begin();
    for (const char result : opcode_.results) {
      const bool expects_predicate = result == 'P' || result == 'p';
      if (token != tokens_.end() &&
          (expects_predicate ? is_predicate(*token) : token->form == Form::kData || token->form == Form::kPredicates)) {
        (token++)->operand.written = true;
      } else if (result == 'P' || result == 'R') {
        return false;
      }
    }
    return true;
  }

  bool set_widths() {
    std::vector<Token> data;
    std::ranges::remove_copy_if(tokens_, std::back_inserter(data), is_predicate);
    const std::optional<Widths> widths = opcode_.widths(instruction_, data);
    if (!widths || data.size() > widths->size()) return false;
    auto width = widths->begin();
    for (Token& token : tokens_)
      if (!is_predicate(token)) token.operand.width = std::max<uint8_t>(*width++, 1);
    return true;
  }

  void resolve_label() {
    if (opcode_.label == Label::kNone || tokens_.empty() || tokens_.back().form != Form::kInteger) return;
    // Without .COLLECTIVE, the number is a mask of lanes.
    if (instruction_.opcode == "WARPSYNC" && !instruction_.has_modifier("COLLECTIVE")) return;
    Token& label = tokens_.back();
    Operand& operand = label.operand;
    if (!instruction_.has_modifier("ABS") && instruction_.opcode != "JMP") {
      operand.value += instruction_.address.value - line_.offset;
      instruction_.text.resize(instruction_.text.rfind(operand.text));
      operand.text = format_text("{:#x}", operand.value);
      instruction_.text += operand.text;
    }
    label.form = Form::kName;
    if (opcode_.label == Label::kAddress) return;
    operand.kind = OperandKind::kOther;
    const bool through_register =
        opcode_.flow == Flow::kReturn ||
        (opcode_.flow == Flow::kCall && std::ranges::count(tokens_, Form::kData, &Token::form));
    if (!through_register) target_ = DeviceAddress(operand.value);
  }

  void add_effects(Token& token) {
    Operand& operand = token.operand;
    // On Blackwell each matrix has a gdesc of its own.
    if (instruction_.opcode.starts_with("UTC")) token.descriptor_width = std::min<uint8_t>(token.descriptor_width, 2);
    add_registers(instruction_.reads, token.descriptor, token.descriptor_width);
    switch (token.form) {
      case Form::kData:
      case Form::kPredicate:
        if (operand.kind == OperandKind::kRegister)
          add_registers(operand.written ? instruction_.writes : instruction_.reads, operand.reg, operand.width);
        return;
      case Form::kPredicates:
        return add_masked_predicates(operand);
      case Form::kInteger:
        if (operand.width == 1 && opcode_.flow == Flow::kNext) operand.value = static_cast<uint32_t>(operand.value);
        return;
      case Form::kFloat:
        // The encoding holds only the upper word of a double.
        operand.value = uint64_t{line_.immediate} << (operand.width == 2 ? 32 : 0);
        return;
      case Form::kConstant:
        return add_constant(token);
      case Form::kAddress:
        return add_address(token);
      default:
        return;
    }
  }

  // The last operand chooses among the predicates. If that is a register, each may or may not be written.
  void add_masked_predicates(const Operand& all) {
    const Operand& mask = tokens_.back().operand;
    const bool known = mask.kind == OperandKind::kImmediate;
    for (unsigned i = 0; i < kPredicateCount; ++i) {
      if (known && (mask.value >> i & 1) == 0) continue;
      if (all.written) add_registers(instruction_.writes, all.reg + i, 1);
      if (!all.written || !known) add_registers(instruction_.reads, all.reg + i, 1);
    }
  }

  static Access make_access(const Address& address, Space space, AccessKind kind) {
    return {.space = space,
            .kind = kind,
            .bank = address.bank,
            .scale = address.scale,
            .base = address.base,
            .uniform = address.uniform,
            .offset = address.offset};
  }

  void add_access(Token& token, const Access& access) {
    token.operand.value = instruction_.accesses.size();
    instruction_.accesses.push_back(access);
  }

  void add_constant(Token& token) {
    Access access = make_access(token.address, Space::kConstant, AccessKind::kRead);
    add_registers(instruction_.reads, access.base, 1);
    add_registers(instruction_.reads, access.uniform, 1);
    const bool load = instruction_.opcode.contains("LDC");
    if (!token.descriptor) access.size = load ? get_data_size(instruction_) : 4 * token.operand.width;
    if (load && !token.descriptor) access.loaded = find_result_register();
    add_access(token, access);
  }

  void add_address(Token& token) {
    const std::optional<MemoryUse> use =
        address_count_ < opcode_.memory.size() ? opcode_.memory[address_count_] : std::nullopt;
    ++address_count_;
    const Address& address = token.address;
    const Space space = use ? get_space(*use) : Space::kGeneric;
    const bool extended = instruction_.has_modifier("E") && (space == Space::kGlobal || space == Space::kGeneric);
    unsigned base_width = address.base_width != 0 ? address.base_width : extended ? 2 : 1;
    unsigned uniform_width = extended ? 2 : 1;
    if (opcode_.widths == widths::tensor_copy) uniform_width = token.operand.width;
    if (opcode_.widths == widths::surface) base_width = token.operand.width;
    add_registers(instruction_.reads, address.base, base_width);
    add_registers(instruction_.reads, address.uniform, uniform_width);
    token.operand.width = 1;
    if (!use) {
      token.operand.kind = OperandKind::kOther;
      return;
    }
    Access access = make_access(address, space, use->kind);
    if (instruction_.has_modifier("PHASECHK")) access.kind = AccessKind::kRead;
    access.size = get_access_size(use->extent);
    access.wide_base = extended && address.base && base_width == 2;
    access.wide_uniform = extended && address.uniform;
    if (use->extent == MemoryUse::kRegisters) add_data(access);
    add_access(token, access);
  }

  // A bulk copy names its spaces, the destination's first: UBLKCP.S.G.
  Space get_space(const MemoryUse& use) const {
    if (!instruction_.opcode.starts_with("UBLK")) return use.space;
    return instruction_.modifiers.starts_with(address_count_ == 1 ? ".G" : ".S.G") ? Space::kGlobal : Space::kShared;
  }

  unsigned get_access_size(MemoryUse::Extent extent) const {
    switch (extent) {
      case MemoryUse::kRegisters:
      case MemoryUse::kDirect:
        return get_data_size(instruction_);
      case MemoryUse::kRows:
        // With fewer than four matrices, the addresses of some lanes are not used and may be anything.
        return instruction_.has_modifier("4") ? kMatrixRowBytes : 0;
      case MemoryUse::kBarrier:
        return kBarrierBytes;
      case MemoryUse::kUnknownExtent:
        return 0;
    }
    std::unreachable();
  }

  // Of a compare-and-swap's two operands, the last is the one that is stored.
  void add_data(Access& access) const {
    if (instruction_.has_modifier("256")) return;  // Its registers are not consecutive.
    if (!instruction_.has_modifier("CAST")) access.loaded = find_result_register();
    if (access.kind == AccessKind::kRead) return;
    for (const Token& token : tokens_) {
      if (token.form != Form::kData || token.operand.written) continue;
      access.stores_zero = token.operand.kind == OperandKind::kImmediate;
      access.stored = access.stores_zero ? std::nullopt : std::optional(token.operand.reg);
    }
  }

  std::optional<Register> find_result_register() const {
    for (const Token& token : tokens_)
      if (token.form == Form::kData && token.operand.written && token.operand.kind == OperandKind::kRegister)
        return token.operand.reg;
    return std::nullopt;
  }

  const DisassemblyLine& line_;
  const Opcode& opcode_;
  Instruction& instruction_;
  std::vector<Token> tokens_;
  size_t address_count_ = 0;  // [address] operands met so far.
  std::optional<DeviceAddress> target_;
};

}  // namespace

std::optional<DeviceAddress> decode_instruction(const DisassemblyLine& line_info, Instruction& instruction) {
  const Statement statement = split_statement(line_info.text);
  instruction = {.address = instruction.address,
                 .text = std::string(line_info.text),
                 .opcode = std::string(statement.opcode),
                 .modifiers = std::string(statement.modifiers),
                 .targets = std::move(instruction.targets),
                 .function = instruction.function,
                 .location = instruction.location};
  if (!statement.guard.empty()) {
    const std::optional<Token> guard = parse_operand(statement.guard);
    if (!guard || !is_predicate(*guard)) return std::nullopt;
    if (guard->operand.kind == OperandKind::kRegister) {
      instruction.guard = Guard{guard->operand.reg, guard->operand.inverted};
    } else if (guard->operand.inverted) {
      instruction.decoded = true;
      return std::nullopt;
    }
  }
  const Opcode* opcode = find_opcode(statement.opcode);
  if (opcode == nullptr) return std::nullopt;
  Decoder decoder(line_info, *opcode, instruction);
  instruction.decoded = decoder.decode(statement);
  return decoder.target();
}

}  // namespace cudarr::sass
