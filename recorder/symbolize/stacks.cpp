#include "recorder/symbolize/stacks.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "common/library_paths.h"
#include "common/text.h"

namespace cudarr {
namespace {

constexpr std::chrono::seconds kLineLookupTimeout{1};

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [text](std::string_view prefix) { return text.starts_with(prefix); });
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [text](std::string_view part) { return text.contains(part); });
}

// Python itself, and the packages through which it reaches the GPU.
bool is_framework(std::string_view path) {
  constexpr std::string_view kPackages = "-packages/";
  if (const size_t at = path.rfind(kPackages); at != std::string_view::npos)
    return starts_with_any(path.substr(at + kPackages.size()),
                           {"torch/", "triton/", "cupy", "numba", "jax", "nvidia/", "cuda/", "pycuda/", "numpy/"});
  return starts_with_any(path, {"<frozen ", "<eval_with_key>"}) ||
         contains_any(path, {"/lib/python3", "/lib64/python3", "/torchinductor_", "/__triton_launcher"});
}

bool is_library_object(const std::filesystem::path& path) {
  return is_framework(path.native()) || is_compute_library(path.filename().native()) ||
         starts_with_any(path.native(), {"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"}) ||
         starts_with_any(path.filename().native(), {"libc.so", "libpython", "libc10", "libpthread.so", "libstdc++.so",
                                                    "libgomp", "ld-linux", "libcuda.so", "libcudart"});
}

// The toolkit can be installed anywhere, so its headers are recognized by the cuda_runtime.h beside them. This needs
// the file system of the recording machine; replay has only the text of a path (see is_library_file).
bool is_installed_or_generated_source(const std::filesystem::path& path) {
  const std::string text = path.lexically_normal();
  if (is_system_header(text) || text.starts_with("/usr/lib/")) return true;
  if (text.ends_with(".stub.c") || path.filename().native().starts_with("tmpxft_")) return true;
  std::error_code ignored;
  for (auto directory = path.parent_path(); directory.has_relative_path(); directory = directory.parent_path())
    if (directory.filename() == "include" && std::filesystem::exists(directory / "cuda_runtime.h", ignored))
      return true;
  return false;
}

// The static runtime has no lines. A function that has them is the user's, whatever it is called.
bool is_runtime_function(const HostFrame& frame) {
  const std::string& name = frame.function;
  if (name.contains("__device_stub_")) return true;
  if (frame.line != 0) return false;
  return (name.starts_with("cuda") && std::isupper(static_cast<unsigned char>(name[4])) != 0) || name == "_start" ||
         starts_with_any(name, {"__cuda", "libcudart_static_", "cudart::", "cudaError cuda"});
}

// "fill" for "ns::fill<float>".
std::string get_unqualified_name(std::string name) {
  name.erase(std::min(name.find('<'), name.size()));
  return name.substr(name.rfind(':') + 1);
}

class FrameClassifier {
 public:
  explicit FrameClassifier(std::span<const std::string> kernels) {
    for (const std::string& symbol : kernels) {
      kernels_.insert(demangle(symbol));
      kernels_.insert(get_unqualified_name(get_function_name(symbol)));
    }
  }

  void mark_library_frames(HostStack& stack) {
    for (HostFrame& frame : stack) frame.library = frame.library || is_runtime_function(frame) || in_library(frame);
    // <<<>>> calls a host function that has the kernel's name, and the line of the kernel's definition.
    const auto first = std::ranges::find(stack, false, &HostFrame::library);
    if (first != stack.begin() && first != stack.end() && is_kernel(first->function)) first->library = true;
  }

 private:
  bool in_library(const HostFrame& frame) {
    const auto [entry, is_new] = library_files_.try_emplace(frame.file);
    if (is_new) entry->second = is_installed_or_generated_source(frame.file);
    return entry->second;
  }

  // Debug information gives a static function only its bare name.
  bool is_kernel(const std::string& function) const {
    return kernels_.contains(function.ends_with(')') ? function : get_unqualified_name(function));
  }

  std::set<std::string> kernels_;
  std::map<std::string, bool> library_files_;
};

// The user's own line is the innermost that is in no package, or if there is none, in no framework.
void add_python_frames(HostStack& stack, std::span<const protocol::PythonFrame> frames,
                       std::span<const protocol::PythonFunction> functions) {
  std::error_code ignored;
  for (HostFrame& native : stack) native.library = native.library || !std::filesystem::exists(native.file, ignored);
  const size_t first = stack.size();
  for (const auto [function, line] : frames)
    if (function < functions.size())
      stack.push_back({.function = functions[function].name,
                       .file = functions[function].file,
                       .line = line,
                       .object = "python",
                       .library = is_installed(functions[function].file)});
  const auto python = std::span(stack).subspan(first);
  if (std::ranges::all_of(python, &HostFrame::library))
    for (HostFrame& frame : python) frame.library = is_framework(frame.file);
}

// From a symbol table and from debug information.
bool is_same_function(const std::string& symbol, const std::string& name) {
  if (name.ends_with(')') || !symbol.ends_with(')')) return symbol == name;
  const std::string bare = get_unqualified_name(name);
  return !bare.empty() && (symbol.contains(bare + '(') || symbol.contains(bare + '<'));
}

using TailCallPath = std::vector<uint64_t>;  // The ends of jumps, the last one first.

// Returns the paths from the function `from` to `to` with at most `jumps` tail calls.
std::vector<TailCallPath> find_tail_call_paths(const CallSites& calls, const std::string& from, const std::string& to,
                                               int jumps) {
  if (is_same_function(to, from)) return {TailCallPath()};
  std::vector<TailCallPath> found;
  for (auto [jump, end] = calls.jumps.equal_range(from); jump != end && jumps > 0 && found.size() < 2; ++jump) {
    for (TailCallPath& call_path : find_tail_call_paths(calls, jump->second.callee, to, jumps - 1)) {
      call_path.push_back(jump->second.end);
      found.push_back(std::move(call_path));
    }
  }
  return found;
}

class StackResolver {
 public:
  explicit StackResolver(std::span<const HostObject> objects) : objects_(objects), object_symbols_(objects.size()) {}

  void symbolize_stacks(std::span<const protocol::Stack> stacks) {
    for (const protocol::Stack& stack : stacks)
      for (const auto& [offset, object] : stack.frames)
        if (object < object_symbols_.size()) object_symbols_[object].frames.try_emplace(offset);
    for (size_t i = 0; i < object_symbols_.size(); ++i) {
      const bool library = is_library_object(objects_[i].path);
      symbolize_addresses(objects_[i], object_symbols_[i], library ? std::nullopt : std::optional(deadline_));
      for (auto& [offset, frames] : object_symbols_[i].frames)
        for (HostFrame& frame : frames) frame.library = library;
    }
  }

  // Restores the frames that tail calls removed, where only one path is possible.
  protocol::Stack restore_tail_calls(const protocol::Stack& stack) const {
    constexpr int kMaxTailCalls = 3;
    protocol::Stack expanded{.python = stack.python};
    for (const auto& [offset, object] : stack.frames) {
      if (object < object_symbols_.size() && !expanded.frames.empty() &&
          object_symbols_[object].calls.callees.contains(offset)) {
        const CallSites& calls = object_symbols_[object].calls;
        const auto found = find_tail_call_paths(calls, calls.callees.at(offset),
                                                get_frames(expanded.frames.back()).back().function, kMaxTailCalls);
        for (const uint64_t end : found.size() == 1 ? found[0] : TailCallPath())
          expanded.frames.push_back({end, object});
      }
      expanded.frames.push_back({offset, object});
    }
    return expanded;
  }

  HostStack get_frames(protocol::ReturnAddress address) const {
    if (address.object >= object_symbols_.size()) return {{.offset = address.offset}};
    return object_symbols_[address.object].frames.at(address.offset);
  }

  uint64_t count_unresolved() const {
    uint64_t count = 0;
    for (const ObjectSymbols& symbols : object_symbols_) count += symbols.unresolved_count;
    return count;
  }

 private:
  std::span<const HostObject> objects_;
  std::vector<ObjectSymbols> object_symbols_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + kLineLookupTimeout;
};

}  // namespace

bool is_installed(std::string_view path) {
  // "<string>" is code that was given to exec() or -c, as torch.compile, dataclasses and multiprocessing do.
  return is_framework(path) || path == "<string>" || contains_any(path, {"/site-packages/", "/dist-packages/"});
}

ResolvedStacks resolve_stacks(std::span<const protocol::Stack> stacks, std::span<const HostObject> objects,
                              std::span<const protocol::PythonFunction> functions,
                              std::span<const std::string> kernels) {
  StackResolver resolver(objects);
  resolver.symbolize_stacks(stacks);
  std::vector<protocol::Stack> expanded;
  for (const protocol::Stack& stack : stacks) expanded.push_back(resolver.restore_tail_calls(stack));
  resolver.symbolize_stacks(expanded);

  ResolvedStacks resolved{.unresolved_count = resolver.count_unresolved()};
  FrameClassifier classifier(kernels);
  for (const protocol::Stack& stack : expanded) {
    HostStack& frames = resolved.stacks.emplace_back();
    for (const auto& address : stack.frames)
      std::ranges::move(resolver.get_frames(address), std::back_inserter(frames));
    classifier.mark_library_frames(frames);
    if (!stack.python.empty()) add_python_frames(frames, stack.python, functions);
  }
  return resolved;
}

}  // namespace cudarr
