// Which of its locations holds a variable.
//
// The compiler gives a variable a new PTX register at each assignment, and lists each with the addresses up to the next
// assignment in the file. That is right only for straight code: after a branch the list names a register that the
// thread may never have written, and it names one before the first assignment too. So only the start of each range is
// trusted, as the address of an assignment, and a reaching-definitions analysis finds which can be the latest.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "sass/code.h"

namespace cudarr {

class Assignments {
 public:
  // Locations are numbered from 1.
  static constexpr unsigned kUnassigned = 0;

  // A set of locations. Those from kOverflowLocation on are all counted as that one.
  struct Candidates {
    static constexpr unsigned kOverflowLocation = 63;
    uint64_t bits = 0;

    static Candidates only(unsigned location) { return {uint64_t{1} << std::min(location, kOverflowLocation)}; }
    bool has(unsigned location) const { return (bits & only(location).bits) != 0; }
    Candidates assigned() const { return {bits & ~only(kUnassigned).bits}; }
    std::optional<unsigned> get_single() const;
  };

  // `assigned_locations`: the location that the variable has on arriving at each instruction that follows an
  // assignment.
  Assignments(const Code& code, const Function& function, std::map<InstructionIndex, unsigned> assigned_locations);

  std::optional<unsigned> find_assignment_at(InstructionIndex instruction) const;
  Candidates get_candidates(InstructionIndex instruction) const;

 private:
  InstructionIndex first_;
  std::map<InstructionIndex, unsigned> assigned_locations_;
  std::vector<Candidates> reaching_;
};

}  // namespace cudarr
