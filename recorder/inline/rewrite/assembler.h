// Interleaves the recorder's instructions with the program's, and delays each until its operands are ready.
//
// The hardware checks none of this: the stall counts and scoreboards in the code are all there is. The program's own
// stay valid when instructions are added, since those only add time. So it is enough to track what the added
// instructions depend on, and what depends on them.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "sass/analysis/liveness.h"
#include "sass/target/sm90_encoder.h"

namespace cudarr {

using Label = Id<struct LabelTag, uint32_t>;
using Position = Id<struct PositionTag, uint32_t>;  // Counts the instructions of a traced copy.

// An address that is known only at link time: a label's, if there is one, plus `addend`.
struct BranchTarget {
  std::optional<Label> label;
  uint64_t addend = 0;
};

// Which bits of an instruction hold a BranchTarget, and in what form.
enum class Field : uint8_t { kRelative, kAbsolute, kConvergence, kLoadedPc, kLowHalf, kHighHalf, kFromStart };

class Assembler {
 public:
  static constexpr Label kStart{0};

  // The scoreboards on which added instructions count their reads, and their results.
  Assembler(unsigned read_scoreboard, unsigned write_scoreboard)
      : read_scoreboard_(read_scoreboard), write_scoreboard_(write_scoreboard) {}

  Position position() const { return Position(words_.size()); }
  uint64_t bytes() const { return words_.size() * sizeof(sm90::Word); }

  void emit(const sm90::Op& op);
  // Emits an instruction of the program, and returns its position.
  Position emit(const Instruction& instruction, sm90::Word word);
  // Makes the last instruction refer to `target`.
  void add_fixup(Field field, BranchTarget target);

  bool is_ready(Register reg) const;  // An instruction could read it now, without waiting.
  void wait_until_idle();             // Waits until nothing is in flight.

  Label new_label();
  // Nothing is in flight across these two, so that all paths to a label agree.
  void bind(Label label);
  void branch(Label label, const std::optional<Guard>& guard = {});
  // Binds `label` without waiting: for a position at which the hardware resumes, but that no branch targets.
  void mark(Label label) { labels_[label.value] = position(); }

  void pad();  // Ends the code.
  Bytes link(DeviceAddress address) const;

 private:
  struct Hazard {
    uint64_t ready_at = 0;
    uint8_t writing = 0, reading = 0;  // Scoreboards.
    bool read_by_recorder = false;
  };
  struct Fixup {
    Position position;
    Field field;
    BranchTarget target;
  };

  Hazard& get_hazard(Register reg);
  void wait(unsigned scoreboards, uint64_t cycle);
  void delay_until(unsigned scoreboards, uint64_t cycle);
  void append(const sm90::Word& word, bool is_instrumentation);
  void track_results(const sm90::Word& word, std::span<const Register> writes, sm90::Schedule schedule);

  unsigned read_scoreboard_, write_scoreboard_;
  std::vector<sm90::Word> words_;
  std::vector<Position> labels_ = {Position()};
  std::vector<Fixup> fixups_;

  uint64_t cycle_ = 0;  // At least this many cycles have passed.
  bool may_stall_last_ = false;
  std::array<uint64_t, sm90::kScoreboardCount> set_at_{};
  std::array<Hazard, RegisterSet::kSize> hazards_{};
  std::vector<Register> tracked_;
  RegisterSet is_tracked_;
};

}  // namespace cudarr
