// Stops threads for as long as it takes to copy them, and leaves no trace of it.
#pragma once

#include "process/copy.hpp"

#include <chrono>

namespace stackpeek::process {

// Where things lie in the architecture's NT_PRSTATUS registers, counted in words.
struct RegisterLayout {
    size_t stack_pointer;
    size_t call_number;
    size_t call_result;
};

struct StopRequest {
    int tid;
    Plan plan;
};

struct Stopped {
    int error = 0; // an errno value; ETIMEDOUT if the thread did not stop in time
    std::vector<uint64_t> registers;
    Copy copy;
};

// All the threads stand still together. A call among `calls_to_restart` that the stop made fail
// with EINTR is set to start again.
std::vector<Stopped> stop_and_copy(const Copier& copier, const std::vector<StopRequest>& requests,
                                   RegisterLayout layout,
                                   const std::vector<uint64_t>& calls_to_restart,
                                   std::chrono::duration<double> patience);

} // namespace stackpeek::process
