#include "common/byte_reader.h"
#include "common/byte_writer.h"
#include "common/path_text.h"
#include "common/system.h"
#include "schema/messages/wire.h"

namespace cudarr {
namespace {

using wire::get;
using wire::get_all;
using wire::get_enum;
using wire::get_optional_register;
using wire::get_register;
using wire::put;
using wire::put_all;
using wire::put_enum;
using wire::put_register;

void put_operand(wire::Code::Operand::Builder to, const Operand& operand) {
  to.setKind(put_enum<wire::Code::Operand::Kind>(operand.kind));
  to.setWritten(operand.written);
  to.setNegated(operand.negated);
  to.setInverted(operand.inverted);
  to.setAbsolute(operand.absolute);
  to.setWidth(operand.width);
  to.setReg(put_register(operand.reg));
  to.setValue(operand.value);
}

Operand get_operand(wire::Code::Operand::Reader from) {
  return {get_enum(from.getKind(), OperandKind::kOther),
          from.getWritten(),
          from.getNegated(),
          from.getInverted(),
          from.getAbsolute(),
          from.getWidth(),
          get_register(from.getReg()),
          from.getValue()};
}

void put_access(wire::Code::Access::Builder to, const Access& access) {
  to.setSpace(put_enum<wire::Space>(access.space));
  to.setKind(put_enum<wire::Code::Access::Kind>(access.kind));
  to.setSize(access.size);
  to.setBank(access.bank);
  to.setScale(access.scale);
  to.setWideBase(access.wide_base);
  to.setWideUniform(access.wide_uniform);
  to.setBase(put_register(access.base));
  to.setUniform(put_register(access.uniform));
  to.setOffset(access.offset);
  to.setLoaded(put_register(access.loaded));
  to.setStored(put_register(access.stored));
  to.setStoresZero(access.stores_zero);
}

Access get_access(wire::Code::Access::Reader from) {
  return {.space = get_enum(from.getSpace(), Space::kGeneric),
          .kind = get_enum(from.getKind(), AccessKind::kAtomic),
          .size = from.getSize(),
          .bank = from.getBank(),
          .scale = from.getScale(),
          .wide_base = from.getWideBase(),
          .wide_uniform = from.getWideUniform(),
          .base = get_optional_register(from.getBase()),
          .uniform = get_optional_register(from.getUniform()),
          .offset = from.getOffset(),
          .loaded = get_optional_register(from.getLoaded()),
          .stored = get_optional_register(from.getStored()),
          .stores_zero = from.getStoresZero()};
}

void put_instruction(wire::Code::Instruction::Builder to, const Instruction& instruction,
                     DeviceAddress previous_address) {
  to.setDistance(instruction.address - previous_address);
  to.setDecoded(instruction.decoded);
  if (instruction.guard) {
    to.setGuard(put_register(instruction.guard->predicate));
    to.setGuardInverted(instruction.guard->inverted);
  }
  to.setFlow(put_enum<wire::Code::Flow>(instruction.flow));
  to.setFunction(instruction.function);
  to.setLocation(wire::put_optional(instruction.location));
  to.setOperands(instruction.operands.size());
  to.setAccesses(instruction.accesses.size());
  to.setWrites(instruction.writes.size());
  to.setReads(instruction.reads.size());
  to.setTargets(instruction.targets.size());
}

void put_instructions(wire::Code::Builder to, const std::vector<Instruction>& instructions) {
  std::vector<std::reference_wrapper<const Operand>> operands;
  std::vector<Access> accesses;
  std::vector<uint16_t> registers;
  std::vector<uint32_t> targets;
  Bytes strings;
  const auto add_string = [&](std::string_view text) {
    append_bytes(strings, as_bytes(text.substr(0, text.find('\0'))));
    strings.push_back(0);
  };
  DeviceAddress previous_address;
  put_all(to.initInstructions(instructions.size()), instructions, [&](auto item, const Instruction& instruction) {
    put_instruction(item, instruction, std::exchange(previous_address, instruction.address));
    operands.insert(operands.end(), instruction.operands.begin(), instruction.operands.end());
    accesses.insert(accesses.end(), instruction.accesses.begin(), instruction.accesses.end());
    for (const Register reg : instruction.writes) registers.push_back(put_register(reg));
    for (const Register reg : instruction.reads) registers.push_back(put_register(reg));
    for (const InstructionIndex target : instruction.targets) targets.push_back(target.value);
    add_string(instruction.text);
    add_string(instruction.opcode);
    add_string(instruction.modifiers);
    for (const Operand& operand : instruction.operands) add_string(operand.text);
  });
  put_all(to.initOperands(operands.size()), operands, put_operand);
  put_all(to.initAccesses(accesses.size()), accesses, put_access);
  to.setRegisters(kj::arrayPtr(std::as_const(registers).data(), registers.size()));
  to.setTargets(kj::arrayPtr(std::as_const(targets).data(), targets.size()));
  to.setStrings(put(strings));
}

void get_instructions(wire::Code::Reader root, MemoryBudget& budget, std::vector<Instruction>& instructions) {
  wire::FlatListReader operands(root.getOperands(), budget);
  wire::FlatListReader accesses(root.getAccesses(), budget);
  wire::FlatListReader registers(root.getRegisters(), budget);
  wire::FlatListReader targets(root.getTargets(), budget);
  const capnp::Data::Reader all_strings = root.getStrings();
  ByteReader strings({all_strings.begin(), all_strings.size()});
  DeviceAddress address;
  get_all(root.getInstructions(), budget, instructions, [&](wire::Code::Instruction::Reader from) {
    Instruction instruction{.address = address = address + from.getDistance(),
                            .text = std::string(strings.read_string()),
                            .opcode = std::string(strings.read_string()),
                            .modifiers = std::string(strings.read_string()),
                            .decoded = from.getDecoded(),
                            .flow = get_enum(from.getFlow(), Flow::kWarpSync),
                            .function = from.getFunction(),
                            .location = wire::get_optional<uint32_t>(from.getLocation())};
    if (const auto guard = get_optional_register(from.getGuard()))
      instruction.guard = {*guard, from.getGuardInverted()};
    operands.read_next(from.getOperands(), instruction.operands, get_operand);
    for (Operand& operand : instruction.operands) operand.text = strings.read_string();
    accesses.read_next(from.getAccesses(), instruction.accesses, get_access);
    registers.read_next(from.getWrites(), instruction.writes, get_register);
    registers.read_next(from.getReads(), instruction.reads, get_register);
    targets.read_next(from.getTargets(), instruction.targets, [](uint32_t target) { return InstructionIndex(target); });
    if (strings.failed()) wire::throw_invalid_message("an instruction's text is missing");
    return instruction;
  });
}

void put_unwind_rule(wire::Code::UnwindRule::Builder to, const UnwindRule& rule) {
  to.setFirst(rule.first.value);
  to.setFrameRegister(put_register(rule.frame_register));
  to.setFrameOffset(rule.frame_offset);
  to.setReturnRegister(put_register(rule.return_register));
  to.setWideReturn(rule.wide_return);
  to.setReturnBase(rule.return_base.value);
  put_all(to.initSaved(rule.saved.size()), rule.saved, [](auto item, const SavedRegister& saved) {
    item.setReg(put_register(saved.reg));
    item.setOffset(saved.offset);
  });
}

UnwindRule get_unwind_rule(wire::Code::UnwindRule::Reader from, MemoryBudget& budget) {
  UnwindRule rule{InstructionIndex(from.getFirst()),
                  get_register(from.getFrameRegister()),
                  from.getFrameOffset(),
                  get_optional_register(from.getReturnRegister()),
                  from.getWideReturn(),
                  DeviceAddress(from.getReturnBase())};
  get_all(from.getSaved(), budget, rule.saved,
          [](auto item) { return SavedRegister{get_register(item.getReg()), item.getOffset()}; });
  return rule;
}

}  // namespace

Bytes encode(const Code& code) {
  return wire::write_root<wire::Code>([&](wire::Code::Builder root) {
    root.setArchitecture(put(code.architecture));
    root.setEntry(code.entry.value);
    put_instructions(root, code.instructions);
    put_all(root.initFunctions(code.functions.size()), code.functions, [](auto to, const Function& function) {
      to.setSymbol(put(function.symbol));
      to.setFirst(function.first.value);
      to.setCount(function.count);
    });
    put_all(root.initFiles(code.files.size()), code.files, [](auto to, const CodeFile& file) {
      to.setPath(put(file.path));
      to.setSize(file.size);
      to.setModified(file.modified);
    });
    put_all(root.initLocations(code.locations.size()), code.locations, [](auto to, const SourceLocation& location) {
      to.setFile(location.file);
      to.setLine(location.line);
      if (!location.inlined.empty()) to.setInlined(put(location.inlined));
      to.setCaller(wire::put_optional(location.caller));
    });
    put_all(root.initUnwind(code.unwind.size()), code.unwind, put_unwind_rule);
    root.setDebugImage(put(code.debug_image));
  });
}

Result<> decode(EncodedFrame frame, MemoryBudget& budget, Code& code) {
  return wire::read_root<wire::Code>(frame, budget, [&](wire::Code::Reader root) {
    code = {.architecture = get(root.getArchitecture()),
            .entry = InstructionIndex(root.getEntry()),
            .debug_image = get(root.getDebugImage())};
    get_instructions(root, budget, code.instructions);
    get_all(root.getFunctions(), budget, code.functions, [](auto from) {
      return Function{get(from.getSymbol()), InstructionIndex(from.getFirst()), from.getCount()};
    });
    get_all(root.getFiles(), budget, code.files, [](auto from) {
      CodeFile file{get(from.getPath()), from.getSize(), from.getModified()};
      // cudarr 0.1.0 left a non-ASCII path escaped. ptxas did not find such a file, so it has no size.
      if (file.size == 0 && file.path.contains("\\3")) file.path = decode_ptx_path(file.path);
      return file;
    });
    get_all(root.getLocations(), budget, code.locations, [](auto from) {
      return SourceLocation{from.getFile(), from.getLine(), get(from.getInlined()),
                            wire::get_optional<uint32_t>(from.getCaller())};
    });
    get_all(root.getUnwind(), budget, code.unwind, [&](auto from) { return get_unwind_rule(from, budget); });
  });
}

}  // namespace cudarr
