// The rules with which a family lists the forms that it accepts. A rule matches only if it consumes every modifier,
// every operand and every decoration of an operand.
//
// `modifiers` has groups in nvdisasm's order, with spaces between them. A group has alternatives with '|' between them,
// and ends in '?' if it is optional. An alternative may span several modifiers:
//   "LT|LE|EQ U32? AND|OR|XOR EX?"      "E? 64|128? STRONG.GPU|STRONG.SYS?"
//
// `operands` has an item for each operand, with spaces between them: LETTERS[WIDTH][:DECORATION]...[?]
// Each letter accepts one kind of operand. Items fill the arrays of the Operation in order.
//   destinations            R  a general or uniform register, RZ or URZ
//   predicate_destinations  P  a predicate or uniform predicate, PT or UPT      T  only PT or UPT
//   sources                 r  as R      u  only a uniform register or URZ      z  only RZ, URZ or SRZ
//                           i  an integer immediate      f  a floating-point immediate (two halves are one operand)
//                           c  c[bank][offset] without a register      v  short for ric      x  short for rfc
//   predicate_sources       p  as P, with or without '!'      t  only PT or UPT      o  only !PT or !UPT
//   addresses               a  [...] or desc[...][...]      k  c[bank][...], with or without registers
//   only in the Match       s  a special register      n  a name: B0, SB0, gsb0, 2D      d  desc[UR4], gdesc[UR4]
//                           m  PR or UPR      l  an integer that takes no source: a code address, a field
// WIDTH is the number of registers; without it, the decoder's width applies. The decorations that an item accepts:
//   neg     -R, an integer        not    ~R
//   float   -R and |R|, with the sign in the top bit of the operand
//   half2   the same for two 16-bit values        float2  the same for two 32-bit values in a pair
//   bytes   .B0 to .B3            halves  .H0 and .H1            swizzle  .H0_H0, .H1_H1, .H0_H1 and .H1_H0
//   false   the optional predicate is false when absent, not true
//   Any other word accepts that suffix: "r:ROW", "r:F32". A suffix that is a Selector sets Source::selector; read the
//   others with Match::has_suffix. The suffix .reuse is always accepted.
// For example: "R P? P? v:neg v:neg v:neg", "R x:float x:float", "P? R a".
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sass/decode/syntax.h"
#include "sass/semantics/operation.h"
#include "sass/target/target.h"

namespace cudarr::sass {

// What a rule matched. `group` counts the rule's modifier groups and `item` its operand items, from 0.
struct Match {
  const Instruction& instruction;  // Decoded again from its text, so its lists are consistent with it.
  const Target& target;
  std::vector<std::string_view> groups;  // The alternative that each group matched; empty if it is absent.
  std::vector<const Token*> tokens;      // The operand that each item matched, with its width; nullptr if it is absent.

  std::string_view get_opcode() const { return instruction.opcode; }
  // Returns whether some group matched exactly `alternative`.
  bool has(std::string_view alternative) const;
  // Returns the index of the first of `alternatives` that some group matched.
  std::optional<unsigned> find(std::initializer_list<std::string_view> alternatives) const;
  // Returns find(alternatives) as an enum whose enumerators are in the same order, or `absent`.
  template <class Enum>
  Enum choose(std::initializer_list<std::string_view> alternatives, Enum absent = {}) const {
    const std::optional<unsigned> index = find(alternatives);
    return index ? static_cast<Enum>(*index) : absent;
  }

  bool has_operand(unsigned item) const { return tokens[item] != nullptr; }
  // These return an empty string, 0 and false for an absent operand.
  std::string_view get_text(unsigned item) const;
  uint64_t get_integer(unsigned item) const { return has_operand(item) ? tokens[item]->operand.value : 0; }
  bool has_suffix(unsigned item, std::string_view suffix) const;
};

struct Rule {
  std::string_view opcodes;  // With spaces between them.
  std::string_view modifiers;
  std::string_view operands;
  // Completes `operation`, whose family, guard and operands are set. Returns false to refuse the form, and then the
  // next rule is tried. Without a function, the operation is a Family::kNoOperation.
  bool (*lower)(const Match& match, Operation& operation) = nullptr;
};

// Matches the modifiers and operands of `match.instruction`, whose operands are `tokens`, against `rule`. On success it
// fills the lists of `match` and the operands of `operation`.
bool match_rule(const Rule& rule, std::span<const Token> tokens, Match& match, Operation& operation);

// Removes and returns what precedes the first `separator` of `text`, and drops that separator.
std::string_view take_field(std::string_view& text, char separator);

// Returns what follows the register's name or the last bracket in the text of `token`, without .reuse: {"H0_H0"}.
std::vector<std::string_view> get_suffixes(const Token& token);

}  // namespace cudarr::sass
