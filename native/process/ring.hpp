// The ring in which the kernel leaves a perf event's records.
#pragma once

#include "cursor.hpp"

#include <chrono>
#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

namespace stackpeek::process {

// `mapping` is the event's whole, writable mapping. Returns the records, and frees their room.
std::string drain_ring(Bytes mapping);

struct Ring {
    int event;
    Bytes mapping;
};

// Drains the rings until a record is about one of `pids`, or the time is up. Most others are
// dropped.
std::string await_records(const std::vector<Ring>& rings, const std::unordered_set<uint32_t>& pids,
                          std::chrono::duration<double> patience);

// Hands each whole record of a BPF ring buffer to `take`, until that declines one. `consumer` is
// the ring's first page, and `producer` the rest: a page, and then the data twice over.
void drain_bpf_ring(Bytes consumer, Bytes producer, const std::function<bool(Bytes)>& take);

} // namespace stackpeek::process
