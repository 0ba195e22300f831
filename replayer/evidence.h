// The evidence level of the values at a cursor.
#pragma once

#include <string_view>

#include "replayer/cursor.h"

namespace cudarr {

struct ValueEvidence {
  Evidence level = Evidence::kObserved;
  UnknownReason reason = UnknownReason::kNone;  // For kUnknown, if re-execution gave one.
};

// As SQL and JSON have them: "confirmed", and "overwritten_memory". The name of kNone is empty.
std::string_view to_string(Evidence level);
std::string_view to_string(UnknownReason reason);

// Of what the cursor's step writes to instruction().writes[write_index].
ValueEvidence get_write_evidence(const Cursor& cursor, size_t write_index, unsigned lane);

// Of the value that `reg` has before the cursor's step.
Result<ValueEvidence> find_register_evidence(const Cursor& cursor, Register reg, unsigned lane);

}  // namespace cudarr
