// Tables that read the steps directly: steps, register_writes, accesses and requests.
#include <algorithm>

#include "query/columns.h"
#include "query/step_scan.h"
#include "query/transactions.h"
#include "replayer/evidence.h"
#include "replayer/memory/memory.h"

namespace cudarr::sql {
namespace {

template <class Row>
Table make_step_table(std::string name, std::string description, Fields<Row> fields, double typical_rows) {
  using Readers = std::vector<typename Fields<Row>::Reader>;
  struct ReaderScan final : Row {
    explicit ReaderScan(const Readers& all) : readers(all) {}
    Cell read_cell(size_t column) override { return readers[column](*this); }
    const Readers& readers;
  };
  return {std::move(name), std::move(description), std::move(fields.columns), typical_rows,
          [readers = std::move(fields.readers)] { return std::make_unique<ReaderScan>(readers); }};
}

// The columns that each of these tables begins with.
template <class Row>
Fields<Row> make_step_fields() {
  Fields<Row> fields{.pushdown = Pushdown::kWarp};
  add_warp_columns(fields);
  fields.pushdown = Pushdown::kStep;
  fields.add(kStep, [](Row& row) { return row.get_step_index(); });
  fields.pushdown = Pushdown::kNone;
  return fields;
}

// The columns that each of these tables ends with.
template <class Row>
void add_trailing_step_columns(Fields<Row>& fields) {
  fields.pushdown = Pushdown::kInstruction;
  add_source_location_columns(fields);
  add_instruction_columns(fields);
  fields.pushdown = Pushdown::kWarpId;
  fields.add(kWarpId, [](Row& row) { return row.warp_id; });
  fields.pushdown = Pushdown::kWarpStep;
  fields.add({"warp_step", kInteger, "Counts the warp's own recorded steps from 0"},
             [](Row& row) { return row.get_step_position().step; });
  fields.pushdown = Pushdown::kNone;
  fields.add({"after_fault", kInteger, "1 if the warp had already faulted: the hardware stops it late"}, [](Row& row) {
    return row.compare_with_fault().transform([](std::strong_ordering order) { return std::is_gt(order); });
  });
}

class StepRow : public StepScan {
 protected:
  Result<size_t> count_rows() override { return 1; }
};

// The next step shows whether the lanes stayed together, unless other lanes are scheduled first.
Result<Cell> read_diverges(StepRow& row) {
  const Instruction& instruction = row.site.instruction();
  if (!instruction.decoded) return Cell();
  const Step step = row.step();
  const bool split_by_guard = !step.executed.empty() && step.executed != step.active;
  if (instruction.flow == Flow::kExit) return Cell(split_by_guard);
  const bool jumps =
      instruction.flow == Flow::kBranch || instruction.flow == Flow::kCall || instruction.flow == Flow::kReturn;
  if (!jumps || step.executed.empty()) return Cell(false);
  CUDARR_TRY(following, row.find_next_step());
  if (!following) return split_by_guard ? Cell(true) : Cell();
  const LaneMask together = following->active & step.active;
  return Cell(together.empty() ? split_by_guard : together != step.active);
}

const Column kLaneCount{"lanes", kInteger, "How many lanes took part"};

Table make_steps_table() {
  using Row = StepRow;
  auto fields = make_step_fields<Row>();
  fields.add(kLaneCount, [](Row& row) { return row.step().active.count(); });
  fields.add({"active", kBits, "Those lanes, with lane 0 in the lowest bit"},
             [](Row& row) { return row.step().active.bits; });
  fields.add({"executed", kBits, "Those of them whose guard held"}, [](Row& row) { return row.step().executed.bits; });
  fields.add({"diverges", kInteger, "1 if those lanes took different branches"}, read_diverges);
  add_trailing_step_columns(fields);
  fields.pushdown = Pushdown::kInstruction;
  add_assembly_columns(fields);
  return make_step_table("steps", "An instruction that a warp ran", std::move(fields), 1e7);
}

// A row for each lane that executed the step, for each of several things that the instruction does.
class LaneRow : public StepScan {
 public:
  unsigned lane() const { return rows_[row_in_step] % kLanes; }
  size_t item() const { return rows_[row_in_step] / kLanes; }

  Dim3 thread() {
    if (!has_threads_.has(lane())) threads_[lane()] = warp().get_thread_coordinates(lane());
    has_threads_ |= LaneMask::only(lane());
    return threads_[lane()];
  }

 protected:
  bool begin_warp() final {
    has_threads_ = {};
    matching_lanes_ = LaneMask::all();
    if (!filter().has(Pushdown::kLane)) return true;
    for (const unsigned each : LaneMask::all()) {
      rows_.assign(1, each);
      if (!matches(Pushdown::kLane)) matching_lanes_ &= ~LaneMask::only(each);
    }
    return !matching_lanes_.empty();
  }

  size_t get_row_id_in_step() const final { return rows_[row_in_step]; }

  Result<size_t> count_rows() final {
    count_ = 0;
    const LaneMask lanes = step().executed & matching_lanes_;
    if (!lanes.empty()) CUDARR_CHECK(add_items(lanes));
    return count_;
  }

  virtual Result<> add_items(LaneMask lanes) = 0;

  void add_item(size_t index, LaneMask lanes) {
    size_t at = count_;
    if (rows_.size() < at + kLanes) rows_.resize(at + kLanes);
    for (const unsigned each : lanes) rows_[at++] = (index * kLanes) + each;
    count_ = at;
  }

 private:
  std::vector<uint32_t> rows_;  // Of this step: the item times 32, plus the lane.
  size_t count_ = 0;
  LaneMask matching_lanes_, has_threads_;
  std::array<Dim3, kLanes> threads_;
};

template <class Row>
Fields<Row> make_lane_fields() {
  auto fields = make_step_fields<Row>();
  fields.pushdown = Pushdown::kLane;
  fields.add_xyz(kThread, [](Row& row) { return row.thread(); });
  fields.add(kLane, [](Row& row) { return row.lane(); });
  fields.pushdown = Pushdown::kNone;
  return fields;
}

class WriteRow : public LaneRow {
 public:
  size_t write_index() const { return item(); }
  Register reg() const { return site.instruction().writes[item()]; }

 protected:
  Result<> add_items(LaneMask lanes) override {
    for (size_t index = 0; index < site.instruction().writes.size(); ++index) add_item(index, lanes);
    return {};
  }
};

Result<Cell> read_written_value(WriteRow& row) {
  CUDARR_TRY(order, row.compare_with_fault());
  if (std::is_gteq(order)) return Cell();
  CUDARR_TRY(cursor, row.cursor());
  return Cell(cursor->get_written(row.reg(), row.lane()));
}

Result<ValueEvidence> read_write_evidence(WriteRow& row) {
  CUDARR_TRY(order, row.compare_with_fault());
  if (std::is_gteq(order)) return ValueEvidence{Evidence::kUnknown, UnknownReason::kFaultingAccess};
  CUDARR_TRY(cursor, row.cursor());
  return get_write_evidence(*cursor, row.write_index(), row.lane());
}

Table make_register_writes_table() {
  auto fields = make_lane_fields<WriteRow>();
  fields.add({"register", kText, "Such as `R4`, `UR5`, `P0` or `UP1`"},
             [](WriteRow& row) { return to_string(row.reg()); });
  fields.add({"value", kInteger, "Its new 32 bits; 0 or 1 for a predicate"}, read_written_value);
  add_trailing_step_columns(fields);
  fields.add({"evidence", kText, "`observed`, `confirmed`, `recomputed` or `unknown`"}, [](WriteRow& row) {
    return read_write_evidence(row).transform([](ValueEvidence evidence) { return Cell(to_string(evidence.level)); });
  });
  fields.add({"unknown_reason", kText, "Why re-execution lacks the value, such as `overwritten_memory`"},
             [](WriteRow& row) {
               return read_write_evidence(row).transform([](ValueEvidence evidence) {
                 return evidence.reason == UnknownReason::kNone ? Cell() : Cell(to_string(evidence.reason));
               });
             });
  return make_step_table("register_writes", "A register that a thread wrote", std::move(fields), 3e8);
}

bool may_access(const Filter& filter, const Instruction& instruction) {
  return std::ranges::any_of(instruction.accesses, [&](const Access& access) {
    return (access.space == Space::kGeneric || filter.matches(Pushdown::kSpace, make_space_cell(access.space))) &&
           filter.matches(Pushdown::kAccess, to_string(access.kind));
  });
}

template <class Row>
void add_access_columns(Fields<Row>& fields) {
  fields.pushdown = Pushdown::kSpace;
  fields.add(kSpace, [](Row& row) { return row.space(); });
  fields.pushdown = Pushdown::kAccess;
  fields.add(kAccess, [](Row& row) { return to_string(row.access().kind); });
  fields.pushdown = Pushdown::kNone;
  fields.add(kSize, [](Row& row) { return null_if_zero(row.access().size); });
}

// The data that an access transferred: Cursor::loaded and Cursor::stored for all lanes, at the cost of about one
// lane.
struct TransferredData {
  static constexpr unsigned kMaxBytes = 16;

  // From consecutive registers, each of which `read` gives.
  template <class Read>
  void gather(std::optional<Register> first, unsigned size, Read read) {
    known = first && size != 0 && size <= kMaxBytes ? LaneMask::all() : LaneMask();
    for (unsigned i = 0; !known.empty() && i * 4 < size; ++i) {
      const LaneValues& values = read(*first + i);
      known &= values.known;
      words[i] = values.lanes;
    }
  }

  // Eight bytes from `first` on. Those past `size` are 0.
  Cell get_bits(unsigned lane, unsigned size, unsigned first) const {
    if (!known.has(lane) || first >= size) return {};
    const uint64_t low = words[first / 4][lane];
    if (size < 4) return low & ((1U << (8 * size)) - 1);
    return size - first > 4 ? uint64_t{words[(first / 4) + 1][lane]} << 32 | low : low;
  }

  LaneMask known;
  std::array<Row, kMaxBytes / 4> words{};
};

class AccessRow : public LaneRow {
 public:
  AccessRow() { only_accesses = true; }

  const Access& access() const { return site.instruction().accesses[item()]; }

  Result<std::optional<MemoryLocation>> location() {
    if (located_ != item()) CUDARR_CHECK(locate_item(item()));
    if (!addresses_.known.has(lane())) return std::nullopt;
    return make_memory_location(access().space, addresses_.lanes[lane()], warp().windows);
  }

  Cell space() {
    if (access().space != Space::kGeneric) return make_space_cell(access().space);
    return location().transform(
        [](std::optional<MemoryLocation> at) { return at ? make_space_cell(at->space) : Cell(); });
  }

  // Eight bytes of what the lane loaded or stored, from `first` on.
  Cell read_transferred(bool loaded, unsigned first) {
    TransferCache& cache = loaded ? loaded_ : stored_;
    if (cache.item != item() || !cache.covered.has(lane()))
      if (const Result<> found = compute_transferred(loaded, cache); !found) return found.error();
    return cache.data.get_bits(lane(), cache.size, first);
  }

  Cell value(unsigned first) { return read_transferred(access().kind == AccessKind::kRead, first); }

 protected:
  bool may_have_rows(const Instruction& instruction) override { return may_access(filter(), instruction); }

  Result<> add_items(LaneMask lanes) override {
    const auto& accesses = site.instruction().accesses;
    located_.reset();
    loaded_.covered = stored_.covered = {};
    for (size_t index = 0; index < accesses.size(); ++index) {
      LaneMask matching = lanes;
      if (const auto requested = get_requested_addresses()) {
        CUDARR_CHECK(locate_item(index));
        matching &= addresses_.known;
        for (const unsigned each : matching) {
          const MemoryLocation at = make_memory_location(accesses[index].space, addresses_.lanes[each], warp().windows);
          if (!requested->contains(static_cast<int64_t>(at.address.value))) matching &= ~LaneMask::only(each);
        }
      }
      add_item(index, matching);
    }
    return {};
  }

 private:
  struct TransferCache {
    size_t item = 0;
    unsigned size = 0;
    LaneMask covered;  // The lanes of that item for which `data` has been computed.
    TransferredData data;
  };

  Result<> locate_item(size_t index) {
    CUDARR_TRY(at, cursor());
    addresses_ = compute_lane_addresses(site.instruction().accesses[index], at->registers());
    located_ = index;
    return {};
  }

  Result<> compute_transferred(bool loaded, TransferCache& cache) {
    const Access& current_access = access();
    cache.covered = cache.data.known = {};
    cache.item = item();
    cache.size = current_access.size;
    CUDARR_TRY(order, compare_with_fault());
    if (loaded ? std::is_gteq(order) : std::is_gt(order)) return {};
    if (loaded && current_access.space == Space::kConstant && !current_access.loaded) return find_constant(cache);
    CUDARR_TRY(at, cursor());
    if (loaded) {
      cache.data.gather(current_access.loaded, current_access.size, [&](Register reg) {
        return get_written_values(at->instruction(), at->step(), at->chunk().words, reg);
      });
    } else if (current_access.stores_zero && current_access.size <= TransferredData::kMaxBytes) {
      cache.data = {LaneMask::all()};
    } else {
      cache.data.gather(current_access.stored, current_access.size,
                        [&](Register reg) -> const LaneValues& { return at->registers()[reg]; });
    }
    cache.covered = LaneMask::all();
    return {};
  }

  // An operand such as c[0x0][0x210] passes through no register. Usually all lanes read the same address.
  Result<> find_constant(TransferCache& cache) {
    CUDARR_TRY(at, location());
    if (!at || cache.size > TransferredData::kMaxBytes) return {};
    CUDARR_TRY(read, read_memory(trace->trace(), get_step_position(), lane(), *at, cache.size, access().bank));
    for (const unsigned each : addresses_.known)
      if (addresses_.lanes[each] == at->address.value) cache.covered |= LaneMask::only(each);
    if (read.bytes.empty()) return {};
    cache.data.known = cache.covered;
    for (size_t byte = 0; byte < read.bytes.size(); byte += 4)
      cache.data.words[byte / 4].fill(static_cast<uint32_t>(read_little_endian(Blob(read.bytes).subspan(byte))));
    return {};
  }

  std::optional<size_t> located_;
  LaneAddresses addresses_{};
  TransferCache loaded_, stored_;
};

Table make_accesses_table() {
  using Row = AccessRow;
  auto fields = make_lane_fields<Row>();
  add_access_columns(fields);
  fields.pushdown = Pushdown::kAddress;
  fields.add(kAddress, [](Row& row) -> Cell {
    const auto at = row.location();
    if (!at) return at.error();
    return *at ? Cell((*at)->address) : Cell();
  });
  fields.pushdown = Pushdown::kAllocation;
  add_allocation_columns(fields, [](Row& row) -> Result<std::optional<AllocationPosition>> {
    CUDARR_TRY(at, row.location());
    if (!at || at->space != Space::kGlobal) return std::nullopt;
    return row.trace->find_allocation_position(row.warp().run, row.warp().launch, at->address);
  });
  fields.add({"value", kInteger, "The bits read or written, or an atomic's operand; of 16 bytes, the first 8"},
             [](Row& row) { return row.value(0); });
  fields.add({"value_high", kInteger, "Of 16 bytes, the last 8"}, [](Row& row) { return row.value(sizeof(uint64_t)); });
  fields.add({"old_value", kInteger, "What an atomic found there, if the thread asked"}, [](Row& row) {
    return row.access().kind == AccessKind::kAtomic ? row.read_transferred(true, 0) : Cell();
  });
  add_trailing_step_columns(fields);
  return make_step_table("accesses", "A thread's read, write or atomic", std::move(fields), 1e8);
}

class RequestRow : public StepScan {
 public:
  RequestRow() { only_accesses = true; }

  const Access& access() const { return *requests_[row_in_step].access; }
  Cell space() const { return make_space_cell(requests_[row_in_step].space); }
  unsigned lanes() const { return requests_[row_in_step].lanes.count(); }

  Cell transactions(uint32_t Transactions::* member) const {
    const Request& request = requests_[row_in_step];
    const unsigned size = request.access->size;
    if (request.addresses.known != request.lanes || size == 0) return {};
    return (request.space == Space::kGlobal ? count_global_sectors : count_shared_wavefronts)(request.addresses, size).*
           member;
  }

 protected:
  bool may_have_rows(const Instruction& instruction) override { return may_access(filter(), instruction); }

  Result<size_t> count_rows() override {
    requests_.clear();
    for (const Access& each : site.instruction().accesses) {
      if (each.space == Space::kLocal || each.space == Space::kConstant || step().executed.empty()) continue;
      CUDARR_TRY(at, cursor());
      const LaneAddresses addresses = compute_lane_addresses(each, at->registers());
      for (const Space space : {Space::kGlobal, Space::kShared}) add_request(each, addresses, space);
    }
    return requests_.size();
  }

 private:
  struct Request {
    const Access* access;
    Space space;
    LaneMask lanes;
    LaneAddresses addresses;
  };

  // The lanes of a generic access may go to several spaces.
  void add_request(const Access& access, LaneAddresses addresses, Space space) {
    LaneMask lanes = access.space == space ? step().executed : LaneMask();
    if (access.space == Space::kGeneric)
      for (const unsigned lane : step().executed & addresses.known) {
        const MemoryLocation location = make_memory_location(access.space, addresses.lanes[lane], warp().windows);
        if (location.space == space) lanes |= LaneMask::only(lane);
        addresses.lanes[lane] = location.address.value;
      }
    addresses.known &= lanes;
    if (!lanes.empty()) requests_.push_back({&access, space, lanes, addresses});
  }

  std::vector<Request> requests_;
};

Table make_requests_table() {
  using Row = RequestRow;
  auto fields = make_step_fields<Row>();
  add_access_columns(fields);
  fields.add(kLaneCount, [](Row& row) { return row.lanes(); });
  fields.add({"transactions", kInteger, "32-byte sectors of global memory, or passes over the banks of shared memory"},
             [](Row& row) { return row.transactions(&Transactions::actual); });
  fields.add({"ideal_transactions", kInteger, "How many the best layout would need"},
             [](Row& row) { return row.transactions(&Transactions::ideal); });
  add_trailing_step_columns(fields);
  return make_step_table("requests", "A warp's access to global or shared memory, all lanes together",
                         std::move(fields), 1e7);
}

}  // namespace

std::vector<Table> make_step_tables() {
  return {make_steps_table(), make_register_writes_table(), make_accesses_table(), make_requests_table()};
}

}  // namespace cudarr::sql
