#include "profile/tally.hpp"

#include <algorithm>

namespace stackpeek::profile {
namespace {

constexpr size_t kMostFrames = 4096;
constexpr uint64_t kCframeSize = 24;

template <typename T> void append(std::string& key, T value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// The last one lies outside the stack, and has no bytes.
std::vector<process::Piece> cframes_of(const Sample& sample, uint64_t link) {
    std::vector<process::Piece> found;
    uint64_t address = link + 8 <= kCframeSize ? sample.cframe : 0;
    while (address != 0) {
        const uint64_t offset = address - sample.stack_address;
        const bool is_inside = offset < sample.stack.size() &&
                               kCframeSize <= sample.stack.size() - offset &&
                               (found.empty() || address > found.back().address);
        found.push_back(
            {address, std::string(is_inside ? sample.stack.substr(offset, kCframeSize) : Bytes())});
        address = is_inside ? Cursor(found.back().bytes, link).u64() : 0;
    }
    return found;
}

// Which of the frames has this address in its part of the stack, or else their number.
uint32_t frame_holding(const std::vector<cfi::Frame>& frames, uint64_t address) {
    const auto holds = [&](const cfi::Frame& frame) {
        return frame.sp <= address && address < frame.cfa;
    };
    return std::find_if(frames.begin(), frames.end(), holds) - frames.begin();
}

std::string key_of(const Stack& stack) {
    const std::vector<cfi::Frame>& frames = stack.walk.frames;
    std::string key = stack.name;
    append(key,
           std::array<uint64_t, 7>{stack.program, stack.tid, static_cast<uint64_t>(stack.walk.end),
                                   stack.is_python_whole, frames.size(), stack.python.size(),
                                   stack.cframes.size()});
    for (const cfi::Frame& frame : frames) {
        append(key, frame.pc);
    }
    for (const auto& [address, place] : stack.python) {
        append(key, place);
        append(key, frame_holding(frames, address));
    }
    for (const process::Piece& cframe : stack.cframes) {
        append(key, frame_holding(frames, cframe.address));
    }
    for (const uint64_t address : stack.kernel) {
        append(key, address);
    }
    return key;
}

} // namespace

uint32_t Tally::place_of(const PythonFrame& frame, const Program& program) {
    const Place place{program.number, frame.code, frame.instruction, frame.flags, frame.identity};
    const auto [found, is_new] = place_numbers_.try_emplace(place, place_numbers_.size());
    if (is_new) {
        places.push_back(place);
    }
    return found->second;
}

std::optional<uint32_t> Tally::identify(const Sample& sample, const Program& program) {
    if (choices_.only_with_gil && !sample.holds_gil) {
        return std::nullopt;
    }
    Stack stack{program.number,
                0,
                {},
                {},
                {},
                sample.is_python_whole,
                cframes_of(sample, program.cframe_link),
                sample.kernel};
    if (choices_.by_thread) {
        stack.tid = sample.tid;
        stack.name = sample.name;
    }
    if (sample.pc && program.unwinder != nullptr) {
        cfi::StackMemory memory;
        memory.add(sample.stack_address, sample.stack);
        stack.walk = program.unwinder->unwind(*sample.pc, sample.registers, memory, kMostFrames);
    }
    if (!sample.pc && sample.kernel.empty()) {
        stack.walk.end = cfi::End::lacks_register;
    }
    last_end = stack.walk.end;
    for (const PythonFrame& frame : sample.python) {
        stack.python.emplace_back(frame.address, place_of(frame, program));
    }
    const auto [found, is_new] = stack_numbers_.try_emplace(key_of(stack), counts.size());
    if (is_new) {
        counts.push_back(0);
        stacks.push_back(std::move(stack));
    }
    return found->second;
}

void Tally::count(const Moment& moment) {
    counts.at(moment.stack) += moment.weight;
    if (choices_.keeps_moments) {
        moments.push_back(moment);
    }
}

} // namespace stackpeek::profile
