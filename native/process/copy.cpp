// Copies a thread's stack, its Python frames and the objects that those refer to out of a process.
#include "process/copy.hpp"

#include <unistd.h>

#include <algorithm>
#include <unordered_map>

namespace stackpeek::process {
namespace {

// Leaf functions keep data below the stack pointer, and epilogues leave saved registers there.
constexpr uint64_t kRedZone = 128;
constexpr uint64_t kPageSize = 4096;

// How much to copy of the objects that a frame refers to.
constexpr uint64_t kTextBytes = 384;
constexpr uint64_t kLineTableBytes = 2048;
constexpr uint64_t kValueBytes = 256;
constexpr uint64_t kMaxVariables = 48;

// Reads memory in aligned blocks and keeps them. An interpreter's frames are adjacent, so one
// block serves many of them.
class BlockCache {
  public:
    explicit BlockCache(const ReadMemory& memory) : memory_(memory) {}

    // Returns fewer bytes where the memory ends.
    std::string read(uint64_t address, uint64_t size) {
        std::string bytes;
        while (bytes.size() < size) {
            const uint64_t next = address + bytes.size();
            const uint64_t offset = next % kBlockSize;
            if (blocks_.count(next - offset) == 0) {
                load(next - offset, offset + size - bytes.size());
            }
            const std::string& block = blocks_.at(next - offset);
            if (block.size() != kBlockSize) {
                break;
            }
            bytes.append(block, offset, size - bytes.size());
        }
        return bytes;
    }

    // Reads the object that `record` points to at `offset`, unless it was read this way before.
    std::string read_object(Bytes record, uint64_t offset, uint64_t size) {
        const uint64_t address = untagged(word_or_zero(record, offset));
        return address != 0 && objects_.insert(address).second ? read(address, size) : "";
    }

    std::vector<Chunk> take_blocks() {
        std::vector<Chunk> chunks;
        chunks.reserve(blocks_.size());
        for (auto& [address, bytes] : blocks_) {
            chunks.push_back({address, std::move(bytes)});
        }
        return chunks;
    }

  private:
    // Reads the block at `start`, and in the same call the next ones in its page that are wanted.
    void load(uint64_t start, uint64_t wanted) {
        std::array<char, kPageSize> buffer{};
        const uint64_t size = std::min((wanted + kBlockSize - 1) / kBlockSize * kBlockSize,
                                       kPageSize - (start % kPageSize));
        const Bytes bytes(buffer.data(), memory_(start, buffer.data(), size));
        for (uint64_t at = 0; at == 0 || at < bytes.size(); at += kBlockSize) {
            blocks_.try_emplace(start + at, bytes.substr(at, kBlockSize));
        }
    }

    const ReadMemory& memory_;
    std::unordered_set<uint64_t> objects_;
    std::unordered_map<uint64_t, std::string> blocks_;
};

// Copies a frame's code object and variables, which may be freed as soon as its thread resumes.
void cache_referents(Bytes frame, const FrameOffsets& offsets, BlockCache& memory) {
    const std::string code = memory.read_object(frame, offsets.code, offsets.code_header_size);
    for (uint64_t i = 0; i < offsets.code_text_count; ++i) {
        memory.read_object(code, offsets.code_texts + (8 * i), kTextBytes);
    }
    memory.read_object(code, offsets.code_line_table, kLineTableBytes);
    for (uint64_t offset = offsets.variables; offset < frame.size(); offset += 8) {
        memory.read_object(frame, offset, kValueBytes);
    }
}

void copy_python(const PythonState& state, uint64_t limit, BlockCache& memory,
                 std::vector<Chain>& chains) {
    const FrameOffsets& offsets = state.offsets;
    const auto read = [&](uint64_t address, uint64_t size) { return memory.read(address, size); };
    const auto add_record = [&](uint64_t address, std::string record) {
        chains.back().records.push_back({address, std::move(record)});
    };
    const auto add_frame = [&](uint64_t address, std::string frame) {
        cache_referents(frame, offsets, memory);
        add_record(address, std::move(frame));
    };
    const uint64_t frame_size = offsets.variables + (state.with_locals ? 8 * kMaxVariables : 0);
    chains.emplace_back();
    chains.back().complete = walk_frames(read, offsets, state.address,
                                         {offsets.variables, frame_size, limit}, add_frame);
    if (const uint64_t link = offsets.cframe_previous; link != kNoOffset) {
        chains.emplace_back();
        chains.back().complete = walk_list(read, state.address + offsets.cframe, link,
                                           {link + 8, link + 8, limit}, add_record);
    }
}

} // namespace

ReadMemory memory_reader(int fd) {
    return [fd](uint64_t address, char* buffer, size_t size) -> size_t {
        return std::max<ssize_t>(pread(fd, buffer, size, static_cast<off_t>(address)), 0);
    };
}

std::pair<uint64_t, uint64_t> Copier::range_around(uint64_t address) const {
    const auto end = std::upper_bound(mapping_ends_.begin(), mapping_ends_.end(), address);
    if (end == mapping_ends_.end()) {
        return {address, address};
    }
    return {end == mapping_ends_.begin() ? 0 : *std::prev(end), *end};
}

std::pair<uint64_t, Bytes> Copier::copy_stack(uint64_t stack_pointer, uint64_t limit,
                                              std::string& buffer) const {
    const uint64_t size = std::min(limit, range_around(stack_pointer).second - stack_pointer);
    const uint64_t start = stack_pointer - kRedZone;
    buffer.resize(std::max(buffer.size(), size + kRedZone));
    if (const size_t count = memory_(start, buffer.data(), size + kRedZone)) {
        return {start, {buffer.data(), count}};
    }
    // The red zone may reach below the mapping.
    return {stack_pointer, {buffer.data(), memory_(stack_pointer, buffer.data(), size)}};
}

Copy Copier::copy(uint64_t stack_pointer, const Plan& plan) const {
    Copy result;
    BlockCache memory(memory_);
    for (const PythonState& state : plan.states) {
        copy_python(state, plan.frame_limit, memory, result.chains);
    }
    for (const auto& [address, size] : plan.spans) {
        memory.read(address, size);
    }
    result.snapshot = memory.take_blocks();
    const auto add_stack = [&](uint64_t start) {
        Chunk& stack = result.stacks.emplace_back();
        const auto [address, bytes] = copy_stack(start, plan.stack_limit, stack.bytes);
        stack.address = address;
        stack.bytes.resize(bytes.size());
    };
    if (stack_pointer != 0) {
        add_stack(stack_pointer);
        std::for_each(plan.other_stacks.begin(), plan.other_stacks.end(), add_stack);
    }
    return result;
}

} // namespace stackpeek::process
