// Random expressions and requests. Changed bytes alone would seldom get past the tokens.
#pragma once

#include <map>

#include "tests/support/damage.h"

namespace cudarr::test {

class Grammar {
 public:
  Grammar(std::vector<std::string> names, Random& random) : rules_{{'v', std::move(names)}}, random_(random) {
    for (const auto& [letter, forms] : kRules)
      for (const auto form : forms | std::views::split(';')) rules_[letter].emplace_back(std::string_view(form));
  }

  // Replaces each backquote and the letter after it with one of that letter's forms.
  std::string expand(std::string_view form, unsigned depth = 0) {
    const size_t at = form.find('`');
    if (at == std::string_view::npos) return std::string(form);
    const auto& forms = rules_.at(form[at + 1]);
    const std::string text = expand(depth > 4 ? forms.front() : pick(forms, random_), depth + 1);
    return std::string(form.substr(0, at)) + text + expand(form.substr(at + 2), depth);
  }

  std::string maybe_corrupt(std::string text) {
    if (random_() % 8 == 0) mutate({reinterpret_cast<uint8_t*>(text.data()), text.size()}, random_);
    if (random_() % 32 == 0) text.resize(random_() % text.size());
    return text;
  }

 private:
  // A letter's first form leads out of the recursion. The count of `x` is fixed, as a large one rightly takes long.
  static constexpr std::array<std::pair<char, std::string_view>, 14> kRules = {{
      {'v', "threadIdx;$pc;$sp;$R2;$R255;$UR4;$P0;$errorpc;$;$$2;$x"},
      {'n',
       "1;0;1;2;3;4;7;16;30;64;1024;65536;2147483647;2147483648;4294967295;4294967296;9223372036854775807;"
       "9223372036854775808;18446744073709551615;-1;-2147483648;-9223372036854775808"},
      {'m', "x;y;next;value;letters;middle;id;corner;items"},
      {'o', "+;-;*;/;%;<<;>>;&;|;^;&&;||;<;==;@;,"},
      {'t',
       "int;char;bool;unsigned long;float;double;half;__nv_bfloat16;void;Node;Square;Packed;Colour;float4;`t*;`t*;"
       "`t&;`t[`n];`t(*)[`n];const `t;@shared `t*;@local `t*;@constant `t*;@global `t*"},
      {'e',
       "`v;`v;`v;`v;`v;`n;`n;`n;1e308;0.5f;'\\377';`t;`e `o `e;`e `o `e;`v `o `n;(`e);-`e;~`e;!`e;*`e;&`v;`e[`e];"
       "`v[`n];`e.`m;`v->`m;`v::`v;(`t)`e;(`t)`v;*(`t*)`e;`t(`e);static_cast<`t>(`e);sizeof(`e);`e ? `e : `e"},
      {'i', "1;1;1;2;3;4;5;6;8;33;`n"},
      {'j', R"(`n;`n;`n;`n;`n;`n;null;true;1.5;"`e";[];{};[`j])"},
      {'a', "0x0;0x400;0xffffffffffffffff;0xfffdc0;local:0xfffdc0:`i;shared:0x400:`i;local:`n:`n;`n"},
      {'s', R"({"sourceReference":`i};{"path":"debug_types.cu"};{"path":"debug_calls.cu"};`j)"},
      {'b', R"({"line":`j,"name":"`v","instructionReference":"`a","offset":`j,"dataId":"`i:`v"`k})"},
      {'k', R"(;;,"condition":"`e";,"hitCondition":"`n";,"accessType":"read")"},
      {'A', R"("arguments":)"},
      {'r', R"("threads";"restart";"next",`A{"threadId":`i};"stepOut",`A{"threadId":`i};)"
            R"("stepIn",`A{"threadId":`i,"granularity":"instruction"};"stepBack",`A{"threadId":`i};)"
            R"("continue",`A{"threadId":`i};"reverseContinue",`A{"threadId":`i};"stackTrace",`A{"threadId":`i};)"
            R"("stackTrace",`A{"threadId":`i,"startFrame":`j,"levels":`j};"exceptionInfo",`A{"threadId":`i};)"
            R"("source",`A{"source":`s};"scopes",`A{"frameId":`i};"variables",`A{"variablesReference":`i};)"
            R"("variables",`A{"variablesReference":`i,"start":`j,"count":`j,"format":{"hex":true}};)"
            R"("evaluate",`A{"expression":"`e","frameId":`i};"evaluate",`A{"expression":"`e"};)"
            R"("evaluate",`A{"expression":"x/4xw `e","context":"repl"};)"
            R"("evaluate",`A{"expression":"list `n,`n","context":"repl"};)"
            R"("evaluate",`A{"expression":"cuda block `n thread `n","context":"repl"};)"
            R"("completions",`A{"text":"p `e.","column":`j};"cancel",`A{"requestId":`j};)"
            R"("readMemory",`A{"memoryReference":"`a","offset":`j,"count":`j};)"
            R"("disassemble",`A{"memoryReference":"`a","offset":`j,"instructionOffset":`j,"instructionCount":`j};)"
            R"("setBreakpoints",`A{"source":`s,"breakpoints":[`b,`b]};)"
            R"("setFunctionBreakpoints",`A{"breakpoints":[`b]};"setDataBreakpoints",`A{"breakpoints":[`b]};)"
            R"("setInstructionBreakpoints",`A{"breakpoints":[`b]};"dataBreakpointInfo",`A{"name":"`v"})"},
  }};

  std::map<char, std::vector<std::string>> rules_;
  Random& random_;
};

}  // namespace cudarr::test
