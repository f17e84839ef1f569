// Walks an interpreter's frames in its process's memory, as the BPF program does.
#pragma once

#include "process/copy.hpp"
#include "profile/sample.hpp"

namespace stackpeek::profile {

// `Offsets` in profile/interpreter.py explains each.
struct PythonOffsets {
    uint64_t ident, first_hop, second_hop, cframe;
    uint64_t previous, code, instruction, instruction_mask, flags, flags_mask;
    uint64_t code_texts, text_hash, gil_locked, gil_holder;
};

// For the thread state at `state`. False if that is not `ident`'s.
bool read_python(const process::Memory& memory, const PythonOffsets& offsets, uint64_t state,
                 uint64_t ident, Sample& sample);

bool holds_gil(const process::Memory& memory, const PythonOffsets& offsets, uint64_t state);

} // namespace stackpeek::profile
