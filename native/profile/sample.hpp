// One look at one thread, from a BPF program's record or from the process's memory.
#pragma once

#include "cfi/machine.hpp"
#include "process/copy.hpp"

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

// `Offsets` in profile/interpreter.py explains each.
struct PythonOffsets {
    uint64_t ident, first_hop, second_hop, cframe;
    uint64_t previous, code, instruction, instruction_mask, flags, flags_mask;
    uint64_t code_texts, text_hash, gil_locked, gil_holder;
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

// `Record` in profile/program.py has the format. The sample points into `record`.
Sample parse_sample(Bytes record, const RegisterPlaces& places);

// Does what the BPF program does, for the thread state at `state`. False if that is not `ident`'s.
bool read_python(const process::Memory& memory, const PythonOffsets& offsets, uint64_t state,
                 uint64_t ident, Sample& sample);

} // namespace stackpeek::profile
