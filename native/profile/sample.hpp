// One look at one thread, from a BPF program's record or from the process's memory.
#pragma once

#include "cfi/machine.hpp"

#include <optional>

namespace stackpeek::profile {

// What matters of an interpreter's frame. `identity` tells code objects at one address apart.
struct PythonFrame {
    uint64_t address;
    uint64_t code;
    uint64_t instruction;
    uint64_t flags;
    uint64_t identity;
};

constexpr uint64_t kNoOffset = 0xffff;

struct Sample {
    uint64_t time = 0;
    uint32_t pid = 0;
    uint32_t tid = 0;
    uint32_t cpu = 0;
    Bytes name;
    std::optional<uint64_t> pc;
    cfi::Registers registers;
    uint64_t stack_address = 0;
    Bytes stack;
    std::vector<uint64_t> kernel; // innermost first, like `python`
    std::vector<PythonFrame> python;
    bool is_python_whole = true;
    bool holds_gil = false;
    uint64_t cframe = 0;
};

// For each DWARF register, its place among the kernel's words.
struct RegisterPlaces {
    std::vector<size_t> places;
    size_t pc;
    size_t stack_pointer;

    void fill(Sample& sample, const std::vector<uint64_t>& words) const;
};

// `Record` in profile/bpf_code.py has the format. The sample points into `record`.
Sample parse_sample(Bytes record, const RegisterPlaces& places);

} // namespace stackpeek::profile
