// Unwinds samples and counts them. Of each distinct stack it keeps the first, to be named once.
#pragma once

#include "cfi/unwinder.hpp"
#include "profile/sample.hpp"

#include <array>
#include <map>
#include <unordered_map>

namespace stackpeek::profile {

// What a process runs, for as long as its addresses keep their meaning.
struct Program {
    uint32_t number = 0;
    cfi::Unwinder* unwinder = nullptr;
    uint64_t cframe_link = kNoOffset;
};

struct Stack {
    uint32_t program;
    uint32_t tid; // zero unless threads are told apart
    std::string name;
    cfi::Walk walk;
    std::vector<std::pair<uint64_t, uint32_t>> python; // each frame's address, and its place
    bool is_python_whole;
    std::vector<process::Piece> cframes;
    std::vector<uint64_t> kernel;
};

// A program's number, and a Python frame without its address.
using Place = std::array<uint64_t, 5>;

struct Moment {
    uint64_t time;
    uint32_t pid, tid, cpu, stack;
    uint64_t weight;
};

struct Choices {
    bool by_thread;
    bool only_with_gil;
    bool keeps_moments;
};

class Tally {
  public:
    explicit Tally(Choices choices) : choices_(choices) {}

    // The number of the sample's stack. Empty if the sample is not wanted.
    std::optional<uint32_t> identify(const Sample& sample, const Program& program);
    void count(const Moment& moment);

    std::unordered_map<uint32_t, Program> programs; // by PID
    std::vector<uint64_t> counts;                   // by stack
    cfi::End last_end = cfi::End::complete;         // of the last walk
    // These three hold what is new since the caller last emptied them.
    std::vector<Stack> stacks;
    std::vector<Place> places;
    std::vector<Moment> moments;

  private:
    uint32_t place_of(const PythonFrame& frame, const Program& program);

    Choices choices_;
    std::unordered_map<std::string, uint32_t> stack_numbers_;
    std::map<Place, uint32_t> place_numbers_;
};

} // namespace stackpeek::profile
