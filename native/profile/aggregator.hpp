// Unwinds a profile's samples and counts them by stack. Each distinct stack is passed to Python
// only once, to be symbolized there.
#pragma once

#include "cfi/unwinder.hpp"
#include "go/stacks.hpp"
#include "process/copy.hpp"

#include <array>
#include <tuple>
#include <unordered_map>

namespace stackpeek::profile {

// One process's mapped code, and its unwinder. An exec, or a mapping that replaces code, starts a
// new program.
struct Program {
    uint32_t id = 0;
    cfi::Unwinder* unwinder = nullptr;
    uint64_t cframe_previous = process::kNoOffset;
};

// The outer part of a stack: from the thread's start to the native frame that runs the innermost
// Python frame. Without Python frames, it is the whole user-space stack.
struct StackPrefix {
    uint32_t program;
    uint32_t tid; // zero unless stacks are counted by thread
    std::string thread_name;
    cfi::Walk walk;
    std::vector<std::pair<uint64_t, uint32_t>> python; // each frame's address and location ID
    bool is_python_complete;
    std::vector<process::Chunk> cframes;
};

// The `pc`, `is_return`, `is_inferred` and `precedes_gap` of a `cfi::Frame`.
using LeafFrame = std::tuple<uint64_t, bool, bool, bool>;

// Packs a frame into one word, for use in a key.
uint64_t encode_frame(const LeafFrame& frame);

// A distinct stack: a prefix, the native frames that the prefix called, and the kernel frames. Many
// stacks share one prefix.
struct Stack {
    uint32_t prefix;
    std::vector<LeafFrame> leaf_frames;
    std::vector<uint64_t> kernel;
};

// An instruction in Python code: a program's ID, and a `PythonFrame` without its address.
using PythonLocation = std::array<uint64_t, 5>;

// One counted sample.
struct TimedSample {
    uint64_t time;
    uint32_t pid, tid, cpu, stack;
    uint64_t weight;
};

// Which samples to count, and how.
struct AggregatorOptions {
    bool by_thread;
    bool only_with_gil;
    bool keep_timeline;
};

// Unwinds samples and counts them by stack. Each distinct stack, prefix and Python location gets an
// ID, counting up from zero.
class SampleAggregator {
  public:
    explicit SampleAggregator(AggregatorOptions options) : options_(options) {}

    // Unwinds a sample and returns its stack's ID, or nothing if the options exclude the sample.
    std::optional<uint32_t> identify(const Sample& sample, const Program& program);
    // If the sample's process runs Go, adds the thread's other stacks. `registers` are those of a
    // stopped thread, in NT_PRSTATUS, or else empty.
    void add_other_stacks(Sample& sample, const process::ReadMemory& memory,
                          const std::vector<uint64_t>& registers) const;
    void count(const TimedSample& sample);
    // Moves the counts, and the prefixes, stacks and timeline that have yet to be taken, to an
    // empty aggregator. All IDs then count up from zero again.
    void move_samples(SampleAggregator& to);
    [[nodiscard]] const AggregatorOptions& options() const { return options_; }

    std::unordered_map<uint32_t, Program> programs;     // by PID
    std::unordered_map<uint32_t, GoOffsets> go_offsets; // by PID
    std::vector<uint64_t> counts;                       // by stack ID
    cfi::End last_end = cfi::End::complete;             // why the latest walk ended
    uint64_t sample_count = 0;                          // the sum of `counts`
    uint64_t footprint = 0; // roughly the bytes that the distinct prefixes and stacks take
    // The items that were added since the caller last emptied these four vectors.
    std::vector<StackPrefix> prefixes;
    std::vector<Stack> stacks;
    std::vector<PythonLocation> locations;
    std::vector<TimedSample> timeline;

  private:
    // Hashes a PythonLocation, since the standard library has no hash for arrays.
    struct LocationHash {
        size_t operator()(const PythonLocation& location) const noexcept;
    };

    uint32_t intern_location(const PythonFrame& frame, const Program& program);
    // Moves the leaf frames from `walk` to the result, and interns the rest as its prefix.
    // The caller adds the kernel frames.
    Stack split(const Sample& sample, const Program& program, cfi::Walk& walk);

    AggregatorOptions options_;
    std::unordered_map<std::string, uint32_t> prefix_ids_;
    std::unordered_map<std::string, uint32_t> stack_ids_;
    std::unordered_map<PythonLocation, uint32_t, LocationHash> location_ids_;
    // Scratch space for building keys without an allocation for each sample.
    std::vector<uint64_t> key_words_;
    std::string key_bytes_;
};

} // namespace stackpeek::profile
