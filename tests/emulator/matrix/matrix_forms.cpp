#include "tests/emulator/matrix/matrix_forms.h"

#include <algorithm>
#include <array>
#include <random>
#include <sstream>
#include <string_view>

namespace cudarr::test {
namespace {

using Kind = MatrixForm::Kind;

// A case is a header, the registers of each thread (A, B, the accumulator, one word of metadata or an address), and an
// image of shared memory. The header has the descriptors of A and B, and scale-d.
constexpr unsigned kHeaderWords = 8;
constexpr unsigned kTileBytes = 16384;  // Of each of wgmma's two operands.
constexpr unsigned kTilePeriod = 509;   // The words of a tile repeat after this prime number.

unsigned get_thread_words(const MatrixForm& form) { return form.a_words + form.b_words + form.accumulator_words + 1; }

unsigned get_shared_words(const MatrixForm& form) {
  if (form.kind == Kind::Wgmma) return 2 * kTilePeriod;
  return form.kind == Kind::Load || form.kind == Kind::Store ? 128 : 0;
}

unsigned get_case_words(const MatrixForm& form) {
  return kHeaderWords + form.get_thread_count() * get_thread_words(form) + get_shared_words(form);
}

struct ElementType {
  std::string_view name;
  unsigned bits;
  int exponent_bits;  // 0 for an integer.
};

ElementType find_element_type(std::string_view name) {
  static constexpr std::array<ElementType, 13> kTypes{{{"f16", 16, 5},
                                                       {"bf16", 16, 8},
                                                       {"tf32", 32, 8},
                                                       {"f32", 32, 8},
                                                       {"f64", 64, 11},
                                                       {"e4m3", 8, 4},
                                                       {"e5m2", 8, 5},
                                                       {"s8", 8, 0},
                                                       {"u8", 8, 0},
                                                       {"s4", 4, 0},
                                                       {"u4", 4, 0},
                                                       {"b1", 1, 0},
                                                       {"s32", 32, 0}}};
  return *std::ranges::find(kTypes, name, &ElementType::name);
}

// ---- Forms

MatrixForm make_form(Kind kind, const std::string& opcode, unsigned n, unsigned k, const std::string& a,
                     const std::string& b, const std::string& accumulator, int selector, const std::string& qualifier,
                     unsigned m) {
  MatrixForm form;
  form.kind = kind;
  form.a_type = a;
  form.b_type = b;
  form.accumulator_type = accumulator;
  form.sparsity_selector = selector;
  form.column_count = n;
  std::ostringstream text;
  text << opcode << ".sync.aligned.m" << m << 'n' << n << 'k' << k << (kind == Kind::Mma ? ".row.col" : "")
       << (a == "b1" ? "" : qualifier) << '.' << accumulator << '.' << a << '.' << b
       << (kind == Kind::Mma ? "." + accumulator : "") << (a == "b1" ? qualifier : "");
  form.instruction = text.str();
  const unsigned word_bits = 32 * form.get_thread_count();
  form.a_words = m * k * find_element_type(a).bits / word_bits / (selector < 0 ? 1 : 2);
  form.b_words = kind == Kind::Mma ? n * k * find_element_type(b).bits / word_bits : 0;
  form.accumulator_words = m * n * find_element_type(accumulator).bits / word_bits;
  return form;
}

MatrixForm& add_mma_form(std::vector<MatrixForm>& forms, unsigned first_sm, unsigned m, unsigned k, const char* a,
                         const char* b, const char* accumulator, const char* qualifier = "", int selector = -1) {
  forms.push_back(
      make_form(Kind::Mma, selector < 0 ? "mma" : "mma.sp", 8, k, a, b, accumulator, selector, qualifier, m));
  forms.back().first_sm = first_sm;
  return forms.back();
}

// Bits of the encoding. The last makes the predicate that selects C false.
constexpr unsigned kNegateABit = 72, kNegateBBit = 63, kOmitAccumulatorBit = 90;

void add_float_mma_forms(std::vector<MatrixForm>& forms) {
  for (const auto& [type, accumulator, k] :
       {std::tuple{"f16", "f32", 8U}, {"f16", "f16", 8U}, {"bf16", "f32", 8U}, {"tf32", "f32", 4U}}) {
    const auto add = [&](unsigned first_sm, unsigned depth, int selector = -1) -> MatrixForm& {
      return add_mma_form(forms, first_sm, 16, depth, type, type, accumulator, "", selector);
    };
    add(90, k);
    add(90, 2 * k);
    for (const int selector : {0, 1, 2, 3}) add(90, 2 * k, selector);
    for (const int selector : {0, 1}) add(90, 4 * k, selector);
    add(type == std::string_view("f16") ? 75 : 80, k).has_exact_operands = true;
    add(80, 2 * k).has_exact_operands = true;
    add(80, 4 * k, 1).has_exact_operands = true;
    for (const unsigned bit : {kNegateABit, kNegateBBit, kOmitAccumulatorBit}) add(0, 2 * k).encoding_bits = {bit};
  }
  for (const char* accumulator : {"f32", "f16"}) {
    for (const unsigned k : {16U, 32U})
      add_mma_form(forms, 89, 16, k, "e4m3", "e5m2", accumulator).has_exact_operands = true;
    // Each 8 lanes multiply their own matrices.
    for (const char* layout : {"row.col", "row.row", "col.col", "col.row"}) {
      MatrixForm& form = add_mma_form(forms, 75, 8, 4, "f16", "f16", accumulator);
      form.instruction.replace(form.instruction.find("row.col"), std::string_view(layout).size(), layout);
      form.has_exact_operands = true;
      form.a_words = form.b_words = 2;
      form.accumulator_words *= 4;
    }
  }
  add_mma_form(forms, 89, 16, 64, "e5m2", "e4m3", "f32", "", 0).has_exact_operands = true;
  for (const char* rounding : {"", ".rz", ".rm", ".rp"}) {
    add_mma_form(forms, 80, 8, 4, "f64", "f64", "f64", rounding);
    for (const unsigned k : {4U, 8U, 16U}) add_mma_form(forms, 90, 16, k, "f64", "f64", "f64", rounding);
  }
  for (const unsigned bit : {kNegateABit, kNegateBBit})
    add_mma_form(forms, 0, 16, 8, "f64", "f64", "f64").encoding_bits = {bit};
}

void add_integer_mma_forms(std::vector<MatrixForm>& forms) {
  for (const char* qualifier : {"", ".satfinite"}) {
    for (const auto& [a, b] : {std::pair{"s8", "s8"}, {"u8", "s8"}, {"s8", "u8"}, {"u8", "u8"}}) {
      add_mma_form(forms, 75, 8, 16, a, b, "s32", qualifier);
      add_mma_form(forms, 80, 16, 16, a, b, "s32", qualifier);
      add_mma_form(forms, 80, 16, 32, a, b, "s32", qualifier);
      add_mma_form(forms, 80, 16, 32, a, b, "s32", qualifier, a == std::string_view(b) ? 0 : 1);
      add_mma_form(forms, 80, 16, 64, a, b, "s32", qualifier, 0);
    }
  }
  add_mma_form(forms, 0, 16, 32, "s8", "s8", "s32").encoding_bits = {kOmitAccumulatorBit};
  add_mma_form(forms, 75, 8, 32, "s4", "u4", "s32");
  add_mma_form(forms, 80, 16, 64, "u4", "s4", "s32");
  add_mma_form(forms, 75, 8, 128, "b1", "b1", "s32", ".xor.popc");
  add_mma_form(forms, 80, 8, 128, "b1", "b1", "s32", ".and.popc");
  add_mma_form(forms, 80, 16, 128, "b1", "b1", "s32", ".and.popc");
  add_mma_form(forms, 80, 16, 256, "b1", "b1", "s32", ".and.popc");
}

void add_wgmma_forms(std::vector<MatrixForm>& forms) {
  const auto add = [&](unsigned n, const char* a, const char* b, const char* accumulator, bool a_in_registers,
                       const char* immediates, int selector = -1, const char* qualifier = "") {
    const unsigned k = 256 / find_element_type(a).bits * (selector < 0 ? 1 : 2);
    MatrixForm form = make_form(Kind::Wgmma, selector < 0 ? "wgmma.mma_async" : "wgmma.mma_async.sp", n, k, a, b,
                                accumulator, selector, qualifier, 64);
    if (!a_in_registers) form.a_words = 0;
    form.immediates = immediates;
    forms.push_back(form);
  };
  for (const auto& [type, accumulator] : {std::pair{"f16", "f32"}, {"f16", "f16"}, {"bf16", "f32"}}) {
    add(16, type, type, accumulator, false, ",1,1,0,0");
    add(16, type, type, accumulator, false, ",-1,1,1,0");
    add(24, type, type, accumulator, false, ",1,-1,0,1");
    add(8, type, type, accumulator, true, ",-1,-1,0");
    add(8, type, type, accumulator, true, ",1,1,0", 0);
    add(16, type, type, accumulator, false, ",1,1,1,1", 1);
  }
  add(256, "f16", "f16", "f16", true, ",1,1,1");
  add(8, "f16", "f16", "f32", false, ",1,1,0,0", 0);
  add(16, "tf32", "tf32", "f32", false, ",1,-1");
  add(8, "tf32", "tf32", "f32", true, ",-1,1");
  add(8, "tf32", "tf32", "f32", true, ",1,1", 0);
  add(8, "tf32", "tf32", "f32", false, ",1,1", 1);
  for (const char* accumulator : {"f32", "f16"}) {
    add(16, "e4m3", "e4m3", accumulator, false, ",1,1");
    add(8, "e4m3", "e5m2", accumulator, true, ",-1,1");
    add(8, "e5m2", "e4m3", accumulator, false, ",1,-1");
    add(8, "e5m2", "e5m2", accumulator, true, ",1,1");
    add(8, "e4m3", "e5m2", accumulator, true, ",1,1", 0);
  }
  for (const char* qualifier : {"", ".satfinite"}) {
    add(16, "s8", "s8", "s32", false, "", -1, qualifier);
    add(8, "s8", "u8", "s32", true, "", -1, qualifier);
    add(8, "u8", "s8", "s32", false, "", -1, qualifier);
    add(8, "u8", "u8", "s32", true, "", -1, qualifier);
    add(8, "s8", "s8", "s32", false, "", 0, qualifier);
  }
  add(8, "b1", "b1", "s32", false, "", -1, ".and.popc");
  add(8, "b1", "b1", "s32", true, "", -1, ".and.popc");
}

void add_movement_forms(std::vector<MatrixForm>& forms) {
  const auto add = [&](Kind kind, const std::string& instruction, unsigned result_words) {
    MatrixForm form;
    form.kind = kind;
    form.instruction = instruction;
    form.a_type = form.b_type = form.accumulator_type = "s32";
    form.accumulator_words = result_words;
    form.first_sm = kind == Kind::Store ? 90 : 75;
    forms.push_back(form);
  };
  for (const unsigned count : {1U, 2U, 4U}) {
    for (const char* transpose : {"", ".trans"}) {
      const std::string suffix = ".sync.aligned.m8n8.x" + std::to_string(count) + transpose + ".shared.b16";
      add(Kind::Load, "ldmatrix" + suffix, count);
      add(Kind::Store, "stmatrix" + suffix, 4);
      forms.back().a_words = count;
    }
  }
  add(Kind::Transpose, "movmatrix.sync.aligned.m8n8.trans.b16", 1);
}

// ---- Kernels

// The vector operand of the `word_count` words from %v`first`. Doubles are in %d registers.
std::string format_vector(const MatrixForm& form, unsigned first, unsigned word_count) {
  const bool is_double = form.a_type == "f64";
  std::string text;
  for (unsigned word = first; word < first + word_count; word += is_double ? 2 : 1)
    text += (text.empty() ? "{" : ",") + std::string(is_double ? "%d" : "%v") + std::to_string(word);
  return text + "}";
}

void write_instruction(std::ostream& out, const MatrixForm& form) {
  const unsigned first_result = form.a_words + form.b_words;
  const std::string a = format_vector(form, 0, form.a_words);
  const std::string result = format_vector(form, first_result, form.accumulator_words);
  const std::string last = "%v" + std::to_string(get_thread_words(form) - 1);
  const std::string sparsity =
      form.sparsity_selector < 0 ? "" : "," + last + "," + std::to_string(form.sparsity_selector);
  switch (form.kind) {
    case Kind::Mma:
      out << form.instruction << ' ' << result << ',' << a << ',' << format_vector(form, form.a_words, form.b_words)
          << ',' << result << sparsity << ";\n";
      break;
    case Kind::Wgmma:
      out << "ld.global.u64 %a,[%case]; ld.global.u64 %b,[%case+8]; ld.global.u32 %x,[%case+16]; setp.ne.u32 %p,%x,0;\n"
          << "shr.u32 %x,%tile,4; cvt.u64.u32 %q,%x; add.u64 %a,%a,%q; add.u64 %b,%b,%q; wgmma.fence.sync.aligned;\n"
          << form.instruction << ' ' << result << ',' << (form.a_words == 0 ? "%a" : a) << ",%b" << sparsity << ",%p"
          << form.immediates << ";\nwgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\n";
      break;
    case Kind::Load:
      out << "add.u32 %x,%tile," << last << "; " << form.instruction << ' ' << result << ",[%x];\n";
      break;
    case Kind::Store:
      out << "add.u32 %x,%tile," << last << "; " << form.instruction << " [%x]," << a << "; bar.sync 0;\n"
          << "mad.lo.u32 %x,%thread,16,%tile; ld.shared.v4.b32 " << result << ",[%x];\n";
      break;
    case Kind::Transpose:
      out << form.instruction << " %v0,%v0;\n";
      break;
  }
}

void write_kernel(std::ostream& out, const MatrixForm& form, size_t index) {
  const unsigned thread_count = form.get_thread_count();
  const unsigned words = get_thread_words(form);
  const unsigned first_result = form.a_words + form.b_words;
  out << ".visible .entry form_" << index << "(.param .u64 operands,.param .u64 results) {\n"
      << ".reg .b32 %v<" << words << ">,%thread,%block,%tile,%x,%y,%i; .reg .f64 %d<" << words
      << ">; .reg .b64 %case,%q,%a,%b; .reg .pred %p;\n"
      << "mov.u32 %thread,%tid.x; mov.u32 %block,%ctaid.x; ld.param.u64 %case,[operands];\n"
      << "mad.wide.u32 %case,%block," << 4 * get_case_words(form) << ",%case;\n";
  if (get_shared_words(form) != 0) {
    const unsigned tile_words = form.kind == Kind::Wgmma ? 2 * kTileBytes / 4 : get_shared_words(form);
    out << ".shared .align 1024 .b32 tile[" << tile_words << "]; mov.u32 %tile,tile; mov.u32 %i,%thread;\n"
        << "copy: .pragma \"nounroll\"; rem.u32 %x,%i," << kTilePeriod << "; div.u32 %y,%i," << kTileBytes / 4
        << "; mad.lo.u32 %x,%y," << kTilePeriod << ",%x;\n"
        << "mad.wide.u32 %q,%x,4,%case; ld.global.u32 %y,[%q+" << 4 * (kHeaderWords + thread_count * words) << "];\n"
        << "mad.lo.u32 %x,%i,4,%tile; st.shared.u32 [%x],%y; add.u32 %i,%i," << thread_count << "; setp.lt.u32 %p,%i,"
        << tile_words << "; @%p bra copy;\n"
        << (form.kind == Kind::Wgmma ? "fence.proxy.async; " : "") << "bar.sync 0;\n";
  }
  out << "mad.wide.u32 %q,%thread," << 4 * words << ",%case;\n";
  for (unsigned word = 0; word < words; ++word)
    out << "ld.global.b32 %v" << word << ",[%q+" << 4 * (kHeaderWords + word) << "];\n";
  for (unsigned word = 0; form.a_type == "f64" && word + 1 < words; word += 2)
    out << "mov.b64 %d" << word << ",{%v" << word << ",%v" << word + 1 << "};\n";
  write_instruction(out, form);
  for (unsigned word = first_result; form.a_type == "f64" && word + 1 < words; word += 2)
    out << "mov.b64 {%v" << word << ",%v" << word + 1 << "},%d" << word << ";\n";
  out << "ld.param.u64 %q,[results]; mad.lo.u32 %x,%block," << thread_count << ",%thread; mad.wide.u32 %q,%x,"
      << 4 * form.accumulator_words << ",%q;\n";
  for (unsigned word = 0; word < form.accumulator_words; ++word)
    out << "st.global.b32 [%q+" << 4 * word << "],%v" << first_result + word << ";\n";
  out << "ret; }\n";
}

// ---- Operands

// Draws the elements of one case. The standard library's distributions are not portable, so it uses none.
class OperandGenerator {
 public:
  OperandGenerator(uint64_t seed, bool is_exact) : random_(seed), is_exact_(is_exact) {
    spread_ = choose({0, 1, 2, 4, 8, 14, 30, 2048});
    zero_percent_ = choose({0, 0, 0, 10, 50, 90, 98});
    special_permille_ = choose({0, 0, 0, 0, 5, 40});
    has_short_fractions_ = draw(3) == 0;
    has_one_sign_ = draw(6) == 0;
  }

  int draw(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }
  int choose(std::initializer_list<int> values) { return values.begin()[draw(static_cast<int>(values.size()))]; }

  // Appends `word_count` words of elements whose exponents are near `exponent`.
  void append_words(std::vector<uint32_t>& words, unsigned word_count, const ElementType& type, int exponent) {
    for (unsigned index = 0; index < word_count; ++index) {
      uint64_t word = 0;
      if (type.exponent_bits == 0) {
        word = draw_integers(type);
      } else {
        for (unsigned shift = 0; shift < 32; shift += type.bits) word |= draw_float(type, exponent) << shift;
      }
      words.push_back(static_cast<uint32_t>(word));
      if (type.bits == 64) {
        words.push_back(static_cast<uint32_t>(word >> 32));
        ++index;
      }
    }
  }

 private:
  uint64_t draw_integers(const ElementType& type) {
    const uint64_t bits = random_();
    if (type.bits == 32)
      return draw(2) == 0 ? bits : 0x80000000U + static_cast<uint32_t>(draw(131072) - 65536);  // Near overflow.
    return draw(100) < zero_percent_ ? (bits & 0x81818181U) - (bits >> 63) : bits;
  }

  uint64_t draw_float(const ElementType& type, int exponent) {
    const unsigned fraction_bits = type.bits - 1 - static_cast<unsigned>(type.exponent_bits);
    const int max_field = (1 << type.exponent_bits) - 1;
    const uint64_t sign = (has_one_sign_ ? 1 : random_() & 1) << (type.bits - 1);
    const uint64_t mask = (uint64_t{1} << fraction_bits) - 1;
    uint64_t fraction = random_() & mask;
    if (is_exact_)
      return sign | static_cast<uint64_t>(max_field / 2) << fraction_bits | (fraction & ~(mask >> 1));  // 1 or 1.5
    if (draw(1000) < special_permille_) {
      const std::array<uint64_t, 6> fractions{0, 0, 0, 1, mask, fraction};
      return sign | static_cast<uint64_t>(max_field) << fraction_bits | fractions.at(static_cast<size_t>(draw(6)));
    }
    if (draw(100) < zero_percent_) return sign;
    if (has_short_fractions_) {
      const std::array<uint64_t, 4> fractions{0, 0, mask, uint64_t{1} << draw(static_cast<int>(fraction_bits))};
      fraction = fractions.at(static_cast<size_t>(draw(4)));
    }
    const int center = std::clamp(exponent + max_field / 2, 0, max_field - 1);
    const int lowest = std::max(center - spread_, 0);
    const int field = lowest + draw(std::min(center + spread_, max_field - 1) - lowest + 1);
    if (field == 0 && draw(2) == 0) fraction >>= draw(static_cast<int>(fraction_bits));
    return sign | static_cast<uint64_t>(field) << fraction_bits | fraction;
  }

  std::mt19937_64 random_;
  bool is_exact_;
  int spread_, zero_percent_, special_permille_;
  bool has_short_fractions_, has_one_sign_;
};

// A descriptor of a matrix in the tile at `offset`, with any start, strides and swizzle that stay in that tile.
void append_descriptor(std::vector<uint32_t>& words, OperandGenerator& generator, unsigned offset, unsigned row_count,
                       bool is_aligned) {
  const int swizzle = generator.draw(4);
  const int alignment = !is_aligned ? 1 : swizzle == 0 ? 8 : 128 >> swizzle;  // In units of 16 bytes, like the fields.
  const int max_stride = row_count > 64 ? 16 : 64;
  const auto draw_stride = [&] {
    return static_cast<uint32_t>(alignment * generator.draw(max_stride / alignment + 1));
  };
  const auto start = offset / 16 + static_cast<uint32_t>(alignment * generator.draw(128 / alignment));
  words.push_back(start | draw_stride() << 16);
  const auto base_offset = static_cast<uint32_t>(is_aligned ? 0 : generator.choose({0, 1}) * generator.draw(8));
  words.push_back(draw_stride() | base_offset << 17 | static_cast<uint32_t>(swizzle) << 30);
}

// Only mma.sp allows two indices in descending order.
uint32_t draw_sparse_indices(OperandGenerator& generator, const MatrixForm& form, unsigned case_index) {
  if (form.a_type == "tf32") return generator.choose({0b0100, 0b1110});
  const int indices = generator.choose({0b0100, 0b1000, 0b1001, 0b1100, 0b1101, 0b1110});
  const bool is_descending = form.kind == Kind::Mma && case_index % 2 == 1 && generator.draw(2) == 0;
  return is_descending ? indices % 4 * 4 + indices / 4 : indices;
}

void append_case(std::vector<uint32_t>& words, const MatrixForm& form, uint64_t seed, unsigned case_index) {
  OperandGenerator generator(seed + case_index, form.has_exact_operands);
  const ElementType a = find_element_type(form.a_type);
  const ElementType b = find_element_type(form.b_type);
  const ElementType accumulator = find_element_type(form.accumulator_type);

  // Products are near 1, or near the accumulator's underflow or overflow, or have a denormal factor.
  const auto get_bias = [](const ElementType& type) { return (1 << type.exponent_bits) / 2; };
  const int limit = get_bias(accumulator);
  const int product = generator.choose({0, 0, 0, -limit, -limit - 8, -limit - 20, limit - 3, -get_bias(a)});
  const int a_exponent = std::clamp(generator.draw(4) == 0 ? -get_bias(a) : product / 2, -get_bias(a), get_bias(a));
  const int b_exponent = std::clamp(product - a_exponent, -get_bias(b), get_bias(b));
  const int c_exponent = a_exponent + b_exponent + generator.choose({0, 0, 2, 6, 20, -6, -24});

  append_descriptor(words, generator, 0, 64, case_index % 4 != 3);
  append_descriptor(words, generator, kTileBytes, form.column_count, case_index % 4 != 3);
  words.insert(words.end(), {generator.draw(5) == 0 ? 0U : 1U, 0, 0, 0});
  const auto row_permutation = static_cast<uint32_t>(2 * generator.draw(16) + 1);
  for (unsigned thread = 0; thread < form.get_thread_count(); ++thread) {
    generator.append_words(words, form.a_words, a, a_exponent);
    generator.append_words(words, form.b_words, b, b_exponent);
    generator.append_words(words, form.accumulator_words, accumulator, c_exponent);
    uint32_t metadata = 0;
    for (unsigned group = 0; group < 8; ++group)
      metadata = metadata << 4 | draw_sparse_indices(generator, form, case_index);
    words.push_back(form.sparsity_selector >= 0 ? metadata : (thread * row_permutation + case_index) % 32 * 16);
  }
  generator.append_words(words, get_shared_words(form) / 2, a, a_exponent);
  generator.append_words(words, get_shared_words(form) / 2, b, b_exponent);
}

}  // namespace

unsigned MatrixForm::count_results() const {
  return get_result_word_count() * 32 / find_element_type(accumulator_type).bits;
}

std::string MatrixForm::get_name() const {
  std::string name = instruction + (kind == Kind::Wgmma && a_words != 0 ? ",registers" : "") +
                     (sparsity_selector < 0 ? "" : ",selector" + std::to_string(sparsity_selector)) + immediates +
                     (has_exact_operands ? ",exact" : "");
  for (const unsigned bit : encoding_bits) name += ",bit" + std::to_string(bit);
  return name;
}

std::vector<MatrixForm> list_matrix_forms() {
  std::vector<MatrixForm> forms;
  add_float_mma_forms(forms);
  add_integer_mma_forms(forms);
  add_wgmma_forms(forms);
  add_movement_forms(forms);
  return forms;
}

std::string generate_matrix_ptx(const std::vector<MatrixForm>& forms, const std::string& architecture) {
  std::ostringstream out;
  out << ".version 8.8\n.target " << architecture << "\n.address_size 64\n";
  for (size_t index = 0; index < forms.size(); ++index) write_kernel(out, forms[index], index);
  return out.str();
}

std::vector<uint32_t> generate_matrix_operands(const MatrixForm& form, unsigned case_count) {
  uint64_t seed = 0;
  for (const char character : form.get_name()) seed = seed * 1000003 + static_cast<unsigned char>(character);
  std::vector<uint32_t> words;
  for (unsigned case_index = 0; case_index < case_count; ++case_index) append_case(words, form, seed, case_index);
  return words;
}

}  // namespace cudarr::test
