#include "profile/sample.hpp"

#include <unordered_map>
#include <unordered_set>

namespace stackpeek::profile {
namespace {

constexpr size_t kWords = 34;
constexpr size_t kKernelRoom = 127;
constexpr size_t kPythonRoom = 256;
constexpr size_t kMostFrames = 4096;
constexpr uint64_t kFrameSize = 128;
constexpr uint32_t kHoldsGil = 1, kIsCutShort = 2, kHasRegisters = 4;

template <typename T> std::vector<T> read_some(Cursor& cursor, size_t count, size_t room) {
    Cursor area(cursor.bytes(room * sizeof(T)));
    std::vector<T> values(std::min(count, room));
    for (T& value : values) {
        value = area.read<T>();
    }
    return values;
}

// Zero where the memory ends, as in BPF.
uint64_t word(const std::string& bytes, uint64_t offset = 0) {
    return offset + 8 <= bytes.size() ? Cursor(bytes, offset).u64() : 0;
}

} // namespace

void RegisterPlaces::fill(Sample& sample, const std::vector<uint64_t>& words) const {
    for (size_t number = 0; number < places.size(); ++number) {
        sample.registers.set(number, cfi::Word::of(words.at(places[number])));
    }
    sample.pc = words.at(pc);
}

Sample parse_sample(Bytes record, const RegisterPlaces& places) {
    Cursor cursor(record, 4);
    Sample sample;
    sample.pid = cursor.u32();
    sample.time = cursor.u64();
    sample.tid = cursor.u32();
    sample.cpu = cursor.u32();
    sample.name = Cursor(cursor.bytes(16)).string();
    const auto kernel_size = cursor.read<int32_t>();
    const uint32_t python_count = cursor.u32();
    const uint32_t flags = cursor.u32();
    cursor.skip(4);
    sample.stack_address = cursor.u64();
    sample.cframe = cursor.u64();
    const auto words = read_some<uint64_t>(cursor, kWords, kWords);
    sample.kernel = read_some<uint64_t>(cursor, std::max(kernel_size, 0) / 8, kKernelRoom);
    sample.python = read_some<PythonFrame>(cursor, python_count, kPythonRoom);
    sample.stack = cursor.rest();
    sample.holds_gil = (flags & kHoldsGil) != 0;
    sample.is_python_whole = (flags & kIsCutShort) == 0;
    if ((flags & kHasRegisters) != 0) {
        places.fill(sample, words);
    }
    return sample;
}

bool read_python(const process::Memory& memory, const PythonOffsets& offsets, uint64_t state,
                 uint64_t ident, Sample& sample) {
    // From 3.12, part of the chain lies in the stack, which has been copied already.
    const process::Memory with_stack = [&](uint64_t address, uint64_t size) {
        const uint64_t offset = address - sample.stack_address;
        const bool is_copied = offset < sample.stack.size() && size <= sample.stack.size() - offset;
        return is_copied ? std::string(sample.stack.substr(offset, size)) : memory(address, size);
    };
    process::BlockCache blocks(with_stack);
    const auto at = [&](uint64_t address) { return word(blocks.read(address, 8)); };
    if (at(state + offsets.ident) != ident) {
        return false;
    }
    sample.holds_gil =
        offsets.gil_holder != 0 && at(offsets.gil_holder) == state &&
        (offsets.gil_locked == 0 || static_cast<uint32_t>(at(offsets.gil_locked)) == 1);
    sample.cframe = offsets.cframe == kNoOffset ? 0 : at(state + offsets.cframe);
    uint64_t address = at(state + offsets.first_hop);
    address = offsets.second_hop == kNoOffset ? address : at(address + offsets.second_hop);
    std::unordered_set<uint64_t> seen;
    std::unordered_map<uint64_t, uint64_t> identities;
    while (address != 0 && seen.size() < kMostFrames && seen.insert(address).second) {
        const std::string frame = blocks.read(address, kFrameSize);
        const uint64_t code = word(frame, offsets.code) & ~uint64_t{7};
        const auto [identity, is_new] = identities.try_emplace(code);
        if (is_new) {
            const std::string texts = memory(code + offsets.code_texts, 24);
            const uint64_t hash = word(memory(word(texts, 8) + offsets.text_hash, 8));
            identity->second =
                hash + (3 * word(texts)) + (5 * word(texts, 8)) + (7 * word(texts, 16));
        }
        sample.python.push_back(
            {address, code, word(frame, offsets.instruction) & offsets.instruction_mask,
             word(frame, offsets.flags) & offsets.flags_mask, identity->second});
        address = word(frame, offsets.previous);
    }
    sample.is_python_whole = address == 0;
    return true;
}

} // namespace stackpeek::profile
