// Reads the Python frames of a sample from the target's memory, and copies their code objects.
#include "profile/python.hpp"

#include <algorithm>
#include <unordered_map>

namespace stackpeek::profile {
namespace {

using process::kNoOffset;
using process::word_or_zero;

constexpr uint64_t kMaxFrames = 4096;
constexpr uint64_t kFrameSize = 128;
constexpr uint64_t kPageSize = 4096;
constexpr uint64_t kMaxSearchSteps = 1U << 14U;
constexpr uint64_t kChunkSize = 256;
constexpr uint64_t kMessageHeaderSize = 16;
constexpr uint64_t kMaxTextBytes = 1U << 12U;
constexpr uint64_t kMaxLineTableBytes = 1U << 18U;
constexpr uint64_t kMaxCopiedBytes = 1U << 20U; // for one sample
constexpr size_t kMaxCopiedCodes = 1U << 16U;

// Reads the target's memory for one sample, with few system calls and no allocation. It serves
// reads from the sample's copy of the stack, or from the bytes of the previous system call.
// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the buffer is written before it is read
class SampleReader {
  public:
    SampleReader(const process::ReadMemory& memory, const Sample& sample)
        : memory_(memory), sample_(sample) {}

    // Returns fewer bytes where the memory ends. They are valid until the next call.
    Bytes read(uint64_t address, uint64_t size) {
        // From Python 3.12, some frames are on the C stack.
        if (const Bytes copied = slice(sample_.stack, address - sample_.stack_address, size);
            copied.size() == size) {
            return copied;
        }
        if (slice(bytes_, address - start_, size).size() != size) {
            // A frame's callers are usually just below it, so they are read with it.
            start_ = address - (size == kFrameSize ? address % kPageSize : 0);
            const uint64_t wanted = std::min(address - start_ + size, buffer_.size());
            bytes_ = {buffer_.data(), memory_(start_, buffer_.data(), wanted)};
        }
        return slice(bytes_, address - start_, size);
    }

    uint64_t word(uint64_t address) { return word_or_zero(read(address, 8)); }

  private:
    static Bytes slice(Bytes bytes, uint64_t offset, uint64_t size) {
        return offset < bytes.size() ? bytes.substr(offset, size) : Bytes();
    }

    const process::ReadMemory& memory_;
    const Sample& sample_;
    uint64_t start_ = 0;
    Bytes bytes_;
    std::array<char, kPageSize + kFrameSize> buffer_;
};

// Sets each frame's fingerprint, by the formula of `_fingerprint` in profile/interpreter.py.
void add_fingerprints(SampleReader& reader, const process::FrameOffsets& offsets, Sample& sample) {
    process::Arena arena;
    std::pmr::unordered_map<uint64_t, uint64_t> by_code(process::Arena::kTypicalItems,
                                                        &arena.resource);
    for (PythonFrame& frame : sample.python) {
        const auto [known, is_new] = by_code.try_emplace(frame.code);
        if (is_new) {
            const Bytes texts = reader.read(frame.code + offsets.code_texts, 24);
            const uint64_t name = word_or_zero(texts, 8);
            known->second = (3 * word_or_zero(texts)) + (5 * name) + (7 * word_or_zero(texts, 16));
            known->second += reader.word(name + offsets.text_hash);
        }
        frame.fingerprint = known->second;
    }
}

// A thread state, and the distance from the main interpreter's GIL to that of its interpreter.
struct State {
    uint64_t address;
    uint64_t gil_distance;
};

// Finds the states that a thread runs in subinterpreters.
class StateSearch {
  public:
    StateSearch(SampleReader& reader, const PythonOffsets& offsets, const PythonThread& thread)
        : reader_(reader), sub_(offsets.sub), frames_(offsets.frames), thread_(thread) {}

    // Returns false if the search had to be given up.
    bool run(std::vector<State>& states) {
        uint64_t interpreter = sub_.interpreters != 0 ? reader_.word(sub_.interpreters) : 0;
        while (interpreter != 0 && interpreter != sub_.main_interpreter && take_step()) {
            uint64_t state = reader_.word(interpreter + sub_.interpreter_threads);
            for (; state != 0 && take_step(); state = reader_.word(state + frames_.thread_next)) {
                if (is_run_by_thread(state)) {
                    states.push_back({state, gil_distance(interpreter)});
                }
            }
            interpreter = reader_.word(interpreter + sub_.interpreter_next);
        }
        return steps_ <= kMaxSearchSteps;
    }

  private:
    bool take_step() { return ++steps_ <= kMaxSearchSteps; }

    [[nodiscard]] bool is_on_stack(uint64_t address) const {
        return thread_.stack_start <= address && address < thread_.stack_end;
    }

    // A state records the thread that created it, and another one may run it. From Python 3.10, a
    // CFrame or a shim frame on the C stack shows which one does.
    bool is_run_by_thread(uint64_t state) {
        if (frames_.cframe != kNoOffset) {
            return is_on_stack(reader_.word(state + frames_.cframe));
        }
        if (sub_.shim_owner == 0) {
            return reader_.word(state + frames_.ident) == thread_.ident;
        }
        uint64_t frame = reader_.word(state + frames_.first_hop);
        while (frame != 0 && !is_on_stack(frame) && take_step()) {
            const Bytes bytes = reader_.read(frame, kFrameSize);
            const bool is_shim = (word_or_zero(bytes, sub_.frame_owner) & 0xffU) >= sub_.shim_owner;
            frame = is_shim ? 0 : word_or_zero(bytes, frames_.previous);
        }
        return is_on_stack(frame);
    }

    uint64_t gil_distance(uint64_t interpreter) {
        return sub_.interpreter_gil == kNoOffset
                   ? 0
                   : reader_.word(interpreter + sub_.interpreter_gil) - sub_.main_gil;
    }

    SampleReader& reader_;
    const SubinterpreterOffsets& sub_;
    const process::FrameOffsets& frames_;
    const PythonThread& thread_;
    uint64_t steps_ = 0;
};

bool holds_gil(SampleReader& reader, const process::FrameOffsets& offsets, State state) {
    return offsets.gil_holder != 0 &&
           reader.word(offsets.gil_holder + state.gil_distance) == state.address &&
           (offsets.gil_locked == 0 ||
            static_cast<uint32_t>(reader.word(offsets.gil_locked + state.gil_distance)) == 1);
}

// Appends a state's frames to the sample. Returns whether they are complete.
bool add_frames(SampleReader& reader, const process::FrameOffsets& offsets, uint64_t state,
                Sample& sample) {
    if (sample.python.empty() && offsets.cframe != kNoOffset) {
        sample.cframe = reader.word(state + offsets.cframe);
    }
    const auto read = [&](uint64_t address, uint64_t size) { return reader.read(address, size); };
    const auto add_frame = [&](uint64_t address, Bytes frame) {
        sample.python.push_back(
            {address, process::untagged(word_or_zero(frame, offsets.code)),
             word_or_zero(frame, offsets.instruction) & offsets.instruction_mask,
             word_or_zero(frame, offsets.flags) & offsets.flags_mask, 0});
    };
    const process::WalkLimits limits{offsets.previous + 8, kFrameSize,
                                     kMaxFrames - sample.python.size()};
    return process::walk_frames(read, offsets, state, limits, add_frame);
}

void append_word(std::string& message, uint64_t word) {
    message.append(reinterpret_cast<const char*>(&word), sizeof word);
}

// Appends the aligned chunks that hold a range of memory, each with its address and a zero for
// "no error". Returns the bytes of the range, or fewer.
std::string append_chunks(const process::ReadMemory& memory, uint64_t address, uint64_t size,
                          std::string& message) {
    const uint64_t skipped = address % kChunkSize;
    std::string bytes((skipped + size + kChunkSize - 1) / kChunkSize * kChunkSize, '\0');
    bytes.resize(memory(address - skipped, bytes.data(), bytes.size()));
    for (uint64_t at = 0; at + kChunkSize <= bytes.size(); at += kChunkSize) {
        append_word(message, address - skipped + at);
        append_word(message, 0);
        message.append(bytes, at, kChunkSize);
    }
    return bytes.substr(std::min<size_t>(skipped, bytes.size()));
}

// Appends a str or bytes object. Its length is in the word before its hash.
void append_string(const process::ReadMemory& memory, const process::FrameOffsets& offsets,
                   uint64_t address, uint64_t limit, std::string& message) {
    constexpr uint64_t kMaxHeaderSize = 96;
    const std::string start = append_chunks(memory, address, 2 * kMaxHeaderSize, message);
    const uint64_t size =
        kMaxHeaderSize + std::min(word_or_zero(start, offsets.text_hash - 8), limit);
    if (size > start.size()) {
        append_chunks(memory, address + start.size(), size - start.size(), message);
    }
}

} // namespace

bool read_python(const process::ReadMemory& memory, const PythonOffsets& offsets,
                 const PythonThread& thread, bool check_gil, Sample& sample) {
    const process::FrameOffsets& frames = offsets.frames;
    SampleReader reader(memory, sample);
    std::vector<State> states; // the newest interpreter first, which is usually the innermost
    sample.is_python_complete = StateSearch(reader, offsets, thread).run(states);
    if (thread.state != 0) {
        // One system call fetches all the members of the state that are read below.
        const uint64_t cframe = frames.cframe == kNoOffset ? 0 : frames.cframe;
        reader.read(thread.state, std::max({frames.ident, frames.first_hop, cframe}) + 8);
        if (reader.word(thread.state + frames.ident) != thread.ident) {
            return false;
        }
        states.push_back({thread.state, 0});
    }
    sample.python.reserve(process::Arena::kTypicalItems);
    for (const State state : states) {
        sample.is_python_complete =
            add_frames(reader, frames, state.address, sample) && sample.is_python_complete;
        sample.holds_gil = sample.holds_gil || (check_gil && holds_gil(reader, frames, state));
    }
    add_fingerprints(reader, frames, sample);
    return true;
}

std::vector<std::string> CodeCopier::copy_new(const process::ReadMemory& memory,
                                              const process::FrameOffsets& offsets,
                                              const Sample& sample) {
    std::vector<std::string> messages;
    if (copied_.size() > kMaxCopiedCodes) {
        copied_.clear();
    }
    uint64_t copied_bytes = 0;
    for (const PythonFrame& frame : sample.python) {
        const uint64_t key = (frame.fingerprint ^ frame.code) + offsets.interpreter_id;
        if (copied_bytes > kMaxCopiedBytes || !copied_.insert(key).second) {
            continue;
        }
        std::string& message = messages.emplace_back(kMessageHeaderSize, '\0');
        append_word(message, frame.code);
        append_word(message, frame.fingerprint);
        const std::string code =
            append_chunks(memory, frame.code, offsets.code_header_size, message);
        for (uint64_t i = 0; i < offsets.code_text_count; ++i) {
            const uint64_t text = word_or_zero(code, offsets.code_texts + (8 * i));
            append_string(memory, offsets, text, kMaxTextBytes, message);
        }
        append_string(memory, offsets, word_or_zero(code, offsets.code_line_table),
                      kMaxLineTableBytes, message);
        copied_bytes += message.size();
    }
    return messages;
}

} // namespace stackpeek::profile
