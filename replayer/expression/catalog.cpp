#include "replayer/expression/catalog.h"

#include "replayer/expression/signature.h"

namespace cudarr {

Result<DebugInfo*> Catalog::get_debug_info(const Code& code) {
  if (code.debug_image.empty()) return nullptr;
  auto found = debug_.find(&code);
  if (found == debug_.end()) found = debug_.emplace(&code, DebugInfo::open(code, types_)).first;
  if (!found->second) return fail("The variables cannot be read: {}.", found->second.error().message);
  return found->second->get();
}

const std::vector<KernelArgument>& Catalog::get_arguments(KernelId kernel, const Code& code) {
  const auto [found, added] = arguments_.try_emplace(kernel);
  if (!added) return found->second;
  const KernelLayout& layout = trace_.kernel(kernel).layout;
  for (const DeclaredParameter& declared : get_declared_parameters(trace_, trace_.kernel(kernel), code)) {
    const size_t index = found->second.size();
    found->second.push_back(
        {.name = declared.name.empty() ? format_text("arg{}", index) : declared.name,
         .type = get_argument_type(declared.type, layout.parameters[index].size),
         .location = {Space::kConstant, DeviceAddress(layout.parameter_base) + layout.parameters[index].offset}});
  }
  return found->second;
}

const Type* Catalog::resolve_type(const TypeName& name, DebugInfo* debug) {
  const Type* base = debug == nullptr ? nullptr : debug->find_type(name.base);
  if (base == nullptr) base = find_builtin(name.base);
  return base == nullptr ? nullptr : apply_derivations(base, name);
}

const Type* Catalog::apply_derivations(const Type* base, const TypeName& name) {
  for (const auto [declarator_kind, count] : name.derivations) {
    if (declarator_kind == 'c') base = types_.get_qualified_type(base, "const");
    if (declarator_kind == '*') base = types_.get_pointer_type(base);
    if (declarator_kind == '&') base = types_.get_reference_type(base);
    if (declarator_kind == '[') base = types_.get_array_type(base, count);
  }
  return base;
}

// Of the program's own types only the name is known, and the size of one that is passed by value.
const Type* Catalog::get_argument_type(const std::string& declared, uint64_t size) {
  if (const auto name = parse_type_name(declared)) {
    const Type* type = resolve_type(*name, nullptr);
    if (type == nullptr) type = apply_derivations(types_.add({.kind = TypeKind::kOpaque, .name = name->base}), *name);
    if (type->size == size) return type;
  }
  if (declared.empty() && (size == 4 || size == 8)) return get_untyped_bits(size);
  return types_.add({.kind = TypeKind::kOpaque, .name = declared.empty() ? "<unknown type>" : declared, .size = size});
}

}  // namespace cudarr
