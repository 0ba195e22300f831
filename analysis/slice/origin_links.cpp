// Links for values that entered the thread from outside: arguments, memory, and the start of the recorded history.
#include <algorithm>
#include <cstring>

#include "analysis/host/reruns.h"
#include "analysis/slice/chain_builder.h"
#include "analysis/slice/numbers.h"

namespace cudarr::chain {
namespace {

std::optional<size_t> find_parameter_index(const KernelLayout& layout, uint64_t offset) {
  const auto found = std::ranges::find_if(
      layout.parameters, [&](const Parameter& parameter) { return offset - parameter.offset < parameter.size; });
  return found == layout.parameters.end() ? std::nullopt : std::optional(found - layout.parameters.begin());
}

ArgumentBytes find_argument(const KernelLayout& layout, std::span<const DeclaredParameter> declared, uint64_t offset,
                            unsigned size) {
  ArgumentBytes argument{offset, size, find_parameter_index(layout, offset)};
  if (!argument.index) return argument;
  if (*argument.index < declared.size()) argument.name = declared[*argument.index].name;
  const Parameter& parameter = layout.parameters[*argument.index];
  if (size < parameter.size) argument.offset_in_parameter = offset - parameter.offset;
  return argument;
}

bool is_pointer(const SliceCandidate& candidate) {
  return candidate.type == ValueType::kAddress && candidate.input.bits == 64 && candidate.input.number;
}

std::optional<Finding> find_anomaly(const SliceCandidate& candidate, const HostView& view) {
  if (const auto sentinel = find_sentinel(candidate.input, candidate.type)) return Finding{*sentinel};
  if (!is_pointer(candidate)) return std::nullopt;
  const DeviceAddress address(*candidate.input.number);
  if (const AllocationLifetime* lifetime = view.find_containing_allocation(address)) {
    if (view.is_freed(*lifetime)) return Finding{FindingKind::kFreedPointer};
  } else if (view.find_host_mapping(address) != nullptr) {
    return Finding{FindingKind::kHostPointer};
  } else if (address.value == 0) {
    return Finding{FindingKind::kNullPointer};
  }
  if (address.value % candidate.alignment == 0) return std::nullopt;
  return Finding{.kind = FindingKind::kMisalignedPointer, .alignment = candidate.alignment};
}

}  // namespace

// An anomalous value on the main path makes the current link a finding.
OriginValue ChainBuilder::classify_origin(const SliceCandidate& candidate, const HostView& view) {
  const OriginValue origin{get_value(candidate), find_anomaly(candidate, view)};
  if (origin.anomaly && candidate.side_depth == 0) {
    current_link().kind = LinkKind::kFinding;
    current_link().finding = origin.anomaly;
  }
  return origin;
}

void ChainBuilder::add_free(const SliceCandidate& candidate, const HostView& view) {
  const AllocationLifetime* lifetime =
      is_pointer(candidate) ? view.find_containing_allocation(DeviceAddress(*candidate.input.number)) : nullptr;
  if (lifetime == nullptr || !view.is_freed(*lifetime) || candidate.side_depth > 0) return;
  chain_.links.push_back(make_host_link(LinkKind::kFinding, cursor_.warp(), view.get_call_site(*lifetime->free_event),
                                        FreeBeforeLaunch{}));
  current_link().finding = Finding{FindingKind::kFreedPointer};
}

const std::vector<DeclaredParameter>& ChainBuilder::get_parameters(const Site& site) {
  const KernelId kernel = trace_.warp(site.step_position.warp).kernel;
  const auto [entry, is_inserted] = parameters_.try_emplace(kernel);
  if (is_inserted) entry->second = get_declared_parameters(trace_, trace_.kernel(kernel), *site.code);
  return entry->second;
}

std::string ChainBuilder::get_parameter_name(const ExpressionNode& argument) {
  const KernelLayout& layout = trace_.kernel(trace_.warp(argument.site->step_position.warp).kernel).layout;
  const auto index = find_parameter_index(layout, argument.location.address.value);
  if (!index || layout.parameters[*index].size != argument.size) return {};
  return get_parameters(*argument.site)[*index].name;
}

void ChainBuilder::emit_argument(const SliceCandidate& candidate, const HostView& view) {
  const ExpressionNode& node = *candidate.input;
  const Warp& warp = trace_.warp(node.site->step_position.warp);
  current_link() = make_host_link(current_link().kind, warp, view.get_launch_call_site(), {});
  current_link().statement = ArgumentOrigin{classify_origin(candidate, view),
                                            find_argument(trace_.kernel(warp.kernel).layout, get_parameters(*node.site),
                                                          node.location.address.value, node.size),
                                            warp.launch && warp.launch != cursor_.warp().launch};
}

void ChainBuilder::add_open_end(WarpId id) {
  const Warp& warp = trace_.warp(id);
  if (!warp.from_entry && warp.launch)
    chain_.rerun_targets.emplace_back(WarpTarget{*warp.launch, warp.block, warp.index});
}

void ChainBuilder::emit_unknown(const SliceCandidate& candidate, const HostView& view) {
  const ExpressionNode& node = *candidate.input;
  auto& origin = current_link().statement.emplace<UnknownOrigin>(
      UnknownOrigin{classify_origin(candidate, view), node.reason, node.unwritten_register});
  if (!node.truncated_warp) return;
  const Warp& warp = trace_.warp(*node.truncated_warp);
  current_link().kernel = warp.kernel;
  current_link().launch = warp.launch;
  if (candidate.side_depth == 0) add_open_end(*node.truncated_warp);
  const Launch* launch = view.launch();
  if (candidate.input.bits != 64 || !looks_like_pointer(candidate.input.number.value_or(0))) return;
  const KernelLayout& layout = trace_.kernel(warp.kernel).layout;
  const DeviceAddress pointer(*candidate.input.number);
  if (const auto argument = view.resolve_address({Space::kGlobal, pointer}, pointer).argument;
      argument && argument->kernel.empty() && argument->word.index < layout.parameters.size()) {
    const uint32_t member_offset = argument->word.offset_in_parameter.value_or(0);
    origin.equal_argument =
        find_argument(layout, {}, layout.parameters[argument->word.index].offset + member_offset, 8);
  }
  if (launch == nullptr) return;
  for (size_t offset = 0; offset + 8 <= launch->arguments.size(); offset += 8) {
    if (std::memcmp(&launch->arguments[offset], &*candidate.input.number, 8) != 0) continue;
    origin.equal_argument = find_argument(layout, {}, offset, 8);
    return;
  }
}

void ChainBuilder::emit_load(const SliceCandidate& candidate, const HostView& view) {
  const ExpressionNode& node = *candidate.input;
  MemoryOrigin origin{.result = classify_origin(candidate, view),
                      .address = view.resolve_address(node.location),
                      .is_load = node.address.has_value()};
  const DeviceAddress address = node.location.address;
  const bool global = node.location.space == Space::kGlobal || node.location.space == Space::kGeneric;
  const auto base = global && node.address ? ranker_.find_base(*node.address, view) : std::nullopt;
  if (base) origin.address = view.resolve_address(node.location, DeviceAddress(*base->pointer.number));
  const AllocationLifetime* intended = base && !base->is_invalid
                                           ? view.find_containing_allocation(DeviceAddress(*base->pointer.number))
                                       : global ? view.find_containing_allocation(address)
                                                : nullptr;
  // An out-of-bounds read that did not fault is the root cause, whatever value it returned.
  const bool is_invalid_read =
      intended != nullptr &&
      (address - intended->allocation.address >= intended->allocation.size || view.is_freed(*intended));
  if (is_invalid_read) {
    current_link().kind = LinkKind::kFinding;
    current_link().finding =
        Finding{view.is_freed(*intended) ? FindingKind::kReadAfterFree : FindingKind::kOutOfBoundsRead};
  }
  if (intended != nullptr) {
    origin.address.position = view.get_allocation_offset(address, *intended);
    const uint64_t offset = address - intended->allocation.address;
    origin.is_at_allocation_end = offset > 0 && offset + node.size == intended->allocation.size;
  }
  current_link().statement = std::move(origin);
  if (!is_invalid_read && candidate.side_depth == 0 && start_.through_memory) emit_provenance(candidate, view);
  if (!node.address || (!is_invalid_read && (!next_candidates_.empty() || !global || !start_.through_memory))) return;
  SliceCandidate index{*node.address, ValueType::kAddress, true,
                       is_invalid_read ? candidate.side_depth : candidate.side_depth + 1};
  if (is_invalid_read && !view.is_freed(*intended)) index.limit = intended->allocation.size;
  index = ranker_.simplify(index);
  if (is_invalid_read || index.input->op == Op::kAdd || index.input->op == Op::kLoad) next_candidates_.push_back(index);
}

void ChainBuilder::emit_provenance(const SliceCandidate& candidate, const HostView& view) {
  const Site& reader = *candidate.input->site;
  const StoredValue& stored = graph_.find_stored_value(candidate.input);
  const Provenance& provenance = stored.provenance;
  auto& origin = std::get<MemoryOrigin>(current_link().statement);
  origin.provenance = provenance;
  if (stored.site) {
    const RecordedWrite& write = *provenance.write;
    origin.writer = MemoryWriter{
        .site = *stored.site,
        .stored_loaded_value = write.value && candidate.input.number,
        .is_atomic = write.atomic,
        .is_in_rerun = trace_.warp(stored.site->step_position.warp).run != trace_.warp(reader.step_position.warp).run,
        .is_unordered = provenance.unordered && !write.contended};
    if (current_link().kind == LinkKind::kOrigin && stored.value) current_link().kind = LinkKind::kStep;
    SliceCandidate value = candidate;
    value.input = stored.value.value_or(candidate.input);
    if (stored.value) next_candidates_.push_back(ranker_.simplify(value));
  }
  if (provenance.rerun_target) chain_.rerun_targets.emplace_back(*provenance.rerun_target);
  if (!stored.site && !provenance.rerun_target && candidate.input->location.space != Space::kGlobal &&
      candidate.input->location.space != Space::kConstant)
    add_open_end(reader.step_position.warp);

  const auto racing_site = provenance.racing_write
                               ? graph_.find_site(provenance.racing_write->position, provenance.racing_write->lane)
                               : std::nullopt;
  if (racing_site) {
    begin_link(LinkKind::kFinding, racing_site);
    current_link().statement =
        RacingStore{reader, {provenance.racing_write->value, candidate.input.bits, candidate.type}};
    current_link().finding = Finding{FindingKind::kRace};
  }
  for (const HostCause& cause : provenance.causes)
    chain_.links.push_back(make_host_link(cause.is_bug ? LinkKind::kFinding : LinkKind::kOrigin,
                                          trace_.warp(reader.step_position.warp), view.get_call_site(cause.event),
                                          cause));
}

}  // namespace cudarr::chain
