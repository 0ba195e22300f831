#include "cli/manual.h"

#include <algorithm>
#include <ranges>

#include "common/format.h"
#include "report/lines.h"

namespace cudarr {
namespace {

bool is_positional(const Option& option) { return !option.names.starts_with('-'); }
bool takes_value(const Option& option) { return !std::holds_alternative<bool*>(option.target); }
bool takes_file(const Option& option) {
  return option.value_name.starts_with("FILE") && !option.value_name.contains(':');
}

bool is_repeatable(const Option& option) {
  return std::holds_alternative<std::vector<std::string>*>(option.target) ||
         std::holds_alternative<std::function<void(const std::string&)>>(option.target);
}

// "inline step" of "inline|step"; empty if the value is not one of a few words.
std::string get_choices(const Option& option) {
  return option.value_name.contains('|') ? replace_character(option.value_name, '|', " ") : "";
}

std::string escape_roff(std::string_view text) {
  return replace_character(replace_character(replace_character(text, '\\', "\\e"), '-', "\\-"), '\'', "\\(aq");
}

std::string format_usage(const Subcommand& command) {
  std::string text = std::ranges::all_of(command.options, is_positional) ? "" : " [options]";
  for (const Option& option : command.options) {
    const std::string_view ellipsis = is_repeatable(option) ? "..." : "";
    if (is_positional(option) && option.required) text += format_text(" {}{}", option.names, ellipsis);
    if (is_positional(option) && !option.required) text += format_text(" [{}{}]", option.names, ellipsis);
    if (!is_positional(option) && option.required)
      text += format_text(" {} {}", option.names.substr(0, option.names.find(',')), option.value_name);
  }
  return text;
}

std::string quote_for_shell(std::string_view text) {
  return format_text("'{}'", replace_character(text, '\'', "'\\''"));
}

// As _arguments takes them: one for each of the option's names.
std::string format_zsh_specifications(const Option& option, bool wraps_program) {
  const std::string help = replace_character(replace_character(option.help, '[', "\\["), ']', "\\]");
  const std::string action = takes_file(option)            ? "_files"
                             : get_choices(option).empty() ? " "
                                                           : format_text("({})", get_choices(option));
  const std::string_view star = is_repeatable(option) ? "*" : "";
  if (is_positional(option))
    return wraps_program ? " \\\n    '(-)*::program:_normal'"
                         : format_text(" \\\n    '{}:{}:{}'", star, option.names, action);
  const std::string value =
      takes_value(option) ? format_text(":{}:{}", replace_character(option.value_name, ':', "\\:"), action) : "";
  std::string text;
  for (const auto name : option.names | std::views::split(','))
    text += " \\\n    " + quote_for_shell(format_text("{}{}[{}]{}", star, std::string_view(name), help, value));
  return text;
}

}  // namespace

std::string generate_man_page(std::span<const Subcommand> commands) {
  std::string synopsis, sections;
  for (const Subcommand& command : commands) {
    synopsis += format_text("\\fBcudarr {}\\fR{}\n", command.name, escape_roff(format_usage(command)));
    sections += format_text(".SS {}\n{}.\n", command.name, escape_roff(command.help));
    for (const Option& option : command.options)
      sections += format_text(".TP\n\\fB{}\\fR{}\n{}.\n", escape_roff(replace_character(option.names, ',', ", ")),
                              is_positional(option) || !takes_value(option)
                                  ? ""
                                  : format_text(" \\fI{}\\fR", escape_roff(option.value_name)),
                              escape_roff(option.help));
  }
  return format_text(R"(.TH CUDARR 1 "" "cudarr {}"
.SH NAME
cudarr \- a record\-and\-replay debugger for CUDA
.SH SYNOPSIS
.nf
{}\fBcudarr\fR \-\-version | \-\-help | \-\-generate man|bash|zsh
.fi
.SH DESCRIPTION
One run of an unchanged CUDA program gives a trace: a small file that says what went wrong on the GPU and where the
bad value came from.
It can be stepped through in both directions, and queried with SQL, on a machine without a GPU.
.SH COMMANDS
{}.SH EXIT STATUS
\fBrecord\fR exits with the program's status, or with {} when it stopped the program for a fault.
A usage error or a trace that cannot be read gives {}.
.SH SEE ALSO
The manual is in \fIshare/doc/cudarr\fR, beside the directory that holds the program.
At the prompt of \fBreplay\fR, \fBhelp\fR lists the debugger's commands.
)",
                     CUDARR_VERSION, synopsis, sections, kExitFault, kExitUsage);
}

std::string generate_bash_completion(std::span<const Subcommand> commands) {
  std::string names, values, options;
  for (const Subcommand& command : commands) {
    names += command.name + ' ';
    std::string option_names;
    for (const Option& option : command.options) {
      if (is_positional(option)) continue;
      option_names += replace_character(option.names, ',', " ") + ' ';
      if (takes_value(option) && !takes_file(option))
        values +=
            format_text("  {0}:{1}) words='{2}' ;;\n", command.name,
                        replace_character(option.names, ',', format_text(" | {}:", command.name)), get_choices(option));
    }
    options += format_text("  {}:*) words='{}--help' files=1 ;;\n", command.name, option_names);
  }
  return format_text(R"sh(# shellcheck shell=bash
_cudarr() {{
  local words files=
  case ${{COMP_WORDS[1]}}:$3 in
{}{}  esac
  ((COMP_CWORD > 1)) || words='{}--help --version' files=
  # With no reply, bash offers files.
  [[ $files && $2 != -* ]] && compopt -o default && return
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -F _cudarr cudarr
)sh",
                     values, options, names);
}

std::string generate_zsh_completion(std::span<const Subcommand> commands) {
  std::string descriptions, cases;
  for (const Subcommand& command : commands) {
    descriptions += format_text("  {}\n", quote_for_shell(format_text("{}:{}", command.name, command.help)));
    cases += format_text("{})\n  _arguments '--help[Print the options]'", command.name);
    for (const Option& option : command.options) cases += format_zsh_specifications(option, command.wraps_program);
    cases += " ;;\n";
  }
  return format_text(R"sh(#compdef cudarr
local -a subcommands=(
{})
if ((CURRENT == 2)); then
  _describe command subcommands
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)sh",
                     descriptions, cases);
}

}  // namespace cudarr
