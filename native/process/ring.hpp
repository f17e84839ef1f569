// The ring in which the kernel leaves a perf event's records.
#pragma once

#include "cursor.hpp"

#include <string>

namespace stackpeek::process {

// `mapping` is the event's whole, writable mapping. Returns the records, and frees their room.
std::string drain_ring(Bytes mapping);

} // namespace stackpeek::process
