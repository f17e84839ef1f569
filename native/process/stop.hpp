// Stops threads for as long as it takes to copy them, and leaves no trace of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

namespace stackpeek::process {

// Where things lie in the architecture's NT_PRSTATUS registers, counted in words.
struct RegisterLayout {
    size_t stack_pointer;
    size_t call_number;
    size_t call_result;
};

// Takes a thread's place in the list, and its registers.
using Visit = std::function<void(size_t, const std::vector<uint64_t>&)>;

// Visits the threads while all stand still. A call among `calls_to_restart` that the stop made fail
// with EINTR is set to start again. Returns an errno value for each: ETIMEDOUT if it was too late.
std::vector<int> while_stopped(const std::vector<int>& tids, RegisterLayout layout,
                               const std::vector<uint64_t>& calls_to_restart,
                               std::chrono::duration<double> patience, const Visit& visit);

// On a busy machine a thread stops only once it gets a CPU, and polling until then is costly. But
// SIGCHLD is only for a caller that owns the process, and has blocked it in every thread.
enum class Waiting : uint8_t { by_polling, for_sigchld };

// The same without a thread of its own. After an error, only the calling thread's exit lets go.
std::vector<int> while_stopped_here(const std::vector<int>& tids, RegisterLayout layout,
                                    const std::vector<uint64_t>& calls_to_restart,
                                    std::chrono::duration<double> patience, Waiting waiting,
                                    const Visit& visit);

} // namespace stackpeek::process
