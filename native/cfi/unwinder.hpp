// Walks a copied stack. It knows no operating system: code, registers and memory go in.
#pragma once

#include "cfi/rules.hpp"

#include <map>
#include <unordered_map>

namespace stackpeek::cfi {

struct Frame {
    uint64_t pc = 0;
    uint64_t sp = 0;
    uint64_t cfa = 0;       // zero if the walk ended before it was known
    bool is_return = false; // `pc` follows a call, so the instruction at work is at `pc - 1`
    bool lacks_cfi = false; // the caller was found through the frame pointer
    bool is_signal_frame = false;
};

// Why a walk ended. `_core.pyi` explains each.
enum class End : uint8_t {
    complete,
    unknown_code,
    no_cfi,
    lacks_register,
    lacks_memory,
    corrupt,
    too_deep,
};

struct Walk {
    std::vector<Frame> frames; // innermost first
    End end = End::complete;
    uint64_t address = 0; // of the unknown code or the lacking memory
};

struct Convention {
    uint8_t stack_pointer;
    uint8_t frame_pointer;
    // Whether the saved frame pointer and the return address always lie at the top of their frame.
    bool has_record_on_top;
    // Pointer authentication puts a signature into the other bits of a return address.
    uint64_t address_mask;
};

class Unwinder {
  public:
    explicit Unwinder(Convention convention) : convention_(convention) {}

    // Declares executable memory, in place of what lay there. The tables must outlive the unwinder.
    void add_code(Range range, uint64_t bias, std::vector<FrameTable*> tables);

    Walk unwind(uint64_t pc, Registers registers, const StackMemory& memory, size_t most_frames);

  private:
    struct Code {
        Range range;
        uint64_t bias;
        std::vector<FrameTable*> tables;
        std::unordered_map<uint64_t, std::optional<Rules>> rules;
    };

    Code* find_code(uint64_t address);
    const std::optional<Rules>& find_rules(Code& code, uint64_t address);
    static const std::optional<Rules>& read_rules(Code& code, uint64_t address);
    [[nodiscard]] Word frame_address(const Rules& rules, uint64_t bias, const StackMemory& memory,
                                     const Registers& registers) const;
    Word step(const Rules& rules, uint64_t bias, const StackMemory& memory, Registers& registers,
              Frame& frame);
    std::optional<Word> step_by_frame_pointer(const StackMemory& memory, Registers& registers,
                                              Frame& frame) const;
    End walk_frames(Frame frame, Registers& registers, const StackMemory& memory,
                    size_t most_frames, Walk& walk);

    Convention convention_;
    std::mutex mutex_;
    std::map<uint64_t, Code> code_by_end_;
    // By address. A profile meets the same callers again and again.
    std::array<std::pair<uint64_t, const std::optional<Rules>*>, 256> recent_rules_{};
    std::array<Word, kRegisters> changed_; // room for `step`
};

} // namespace stackpeek::cfi
