// The lowering rules of each family. Rules for one opcode are tried in order.
#pragma once

#include <span>

#include "sass/semantics/grammar.h"

namespace cudarr::sass {

// Integers, moves and predicates.
std::span<const Rule> get_integer_rules();

// Floating point and conversions.
std::span<const Rule> get_float_rules();

// Operations between lanes, memory and control flow.
std::span<const Rule> get_warp_rules();
std::span<const Rule> get_memory_rules();
std::span<const Rule> get_control_rules();

// Barriers and asynchronous copies.
std::span<const Rule> get_async_rules();

// Matrices and textures.
std::span<const Rule> get_matrix_rules();
std::span<const Rule> get_texture_rules();

struct RuleTable {
  Family family = Family::kUnsupported;
  std::span<const Rule> (*get_rules)() = nullptr;
};

inline constexpr std::initializer_list<RuleTable> kRuleTables = {
    // Integers, moves and predicates.
    {Family::kInteger, get_integer_rules},

    // Floating point and conversions.
    {Family::kFloat, get_float_rules},

    // Operations between lanes, memory and control flow.
    {Family::kWarp, get_warp_rules},
    {Family::kMemory, get_memory_rules},
    {Family::kControl, get_control_rules},

    // Barriers and asynchronous copies.
    {Family::kSync, get_async_rules},

    // Matrices and textures.
    {Family::kMatrix, get_matrix_rules},
    {Family::kTexture, get_texture_rules},
};

}  // namespace cudarr::sass
