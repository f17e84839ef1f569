// The ring in which the kernel leaves a perf event's records.
#pragma once

#include "cursor.hpp"

#include <functional>

#include <string>

namespace stackpeek::process {

// `mapping` is the event's whole, writable mapping. Returns the records, and frees their room.
std::string drain_ring(Bytes mapping);

// Hands each whole record of a BPF ring buffer to `take`, until that declines one. `consumer` is
// the ring's first page, and `producer` the rest: a page, and then the data twice over.
void drain_bpf_ring(Bytes consumer, Bytes producer, const std::function<bool(Bytes)>& take);

} // namespace stackpeek::process
