#include "process/copy.hpp"

#include <unistd.h>

#include <algorithm>

namespace stackpeek::process {
namespace {

// Leaf functions keep data below the stack pointer, and epilogues leave saved registers there.
constexpr uint64_t kRedZone = 128;

Records follow(const Chain& chain, uint64_t limit, BlockCache& memory) {
    Records list;
    uint64_t address = chain.origin;
    for (const uint64_t offset : chain.hops) {
        const std::string pointer = memory.read(address + offset, 8);
        if (pointer.size() != 8) {
            return list;
        }
        address = Cursor(pointer).u64();
    }
    std::unordered_set<uint64_t> seen;
    while (address != 0) {
        std::string record = memory.read(address, chain.record_size + chain.tail_size);
        if (record.size() < chain.record_size || seen.size() == limit ||
            !seen.insert(address).second) {
            return list;
        }
        const uint64_t next = Cursor(record, chain.next).u64();
        memory.keep(record, chain.pointers);
        list.records.push_back({address, std::move(record)});
        address = next;
    }
    list.complete = true;
    return list;
}

} // namespace

std::string BlockCache::read(uint64_t address, uint64_t size) {
    std::string bytes;
    while (bytes.size() < size) {
        const uint64_t here = address + bytes.size();
        const uint64_t offset = here % kBlockSize;
        const auto [block, added] = blocks_.try_emplace(here - offset);
        if (added) {
            block->second.resize(kBlockSize);
            block->second.resize(memory_(block->first, block->second.data(), kBlockSize));
        }
        if (block->second.size() != kBlockSize) {
            break;
        }
        bytes.append(block->second, offset, size - bytes.size());
    }
    return bytes;
}

void BlockCache::keep(const std::string& record, const std::vector<Pointer>& pointers) {
    for (const Pointer& pointer : pointers) {
        if (pointer.offset + 8 <= record.size()) {
            // The low bits of a pointer may be a tag.
            const uint64_t target = Cursor(record, pointer.offset).u64() & ~uint64_t{7};
            if (target != 0 && kept_.insert(target).second) {
                keep(read(target, pointer.size), pointer.inside);
            }
        }
    }
}

std::vector<Piece> BlockCache::take_blocks() {
    std::vector<Piece> pieces;
    pieces.reserve(blocks_.size());
    for (auto& [address, bytes] : blocks_) {
        pieces.push_back({address, std::move(bytes)});
    }
    return pieces;
}

Memory memory_behind(int descriptor) {
    return [descriptor](uint64_t address, char* buffer, size_t size) -> size_t {
        return std::max<ssize_t>(pread(descriptor, buffer, size, static_cast<off_t>(address)), 0);
    };
}

std::pair<uint64_t, Bytes> Copier::copy_stack(uint64_t stack_pointer, uint64_t limit,
                                              std::string& room) const {
    const auto end = std::upper_bound(mapping_ends_.begin(), mapping_ends_.end(), stack_pointer);
    const uint64_t size = end == mapping_ends_.end() ? 0 : std::min(limit, *end - stack_pointer);
    const uint64_t start = stack_pointer - kRedZone;
    room.resize(std::max(room.size(), size + kRedZone));
    if (const size_t count = memory_(start, room.data(), size + kRedZone)) {
        return {start, {room.data(), count}};
    }
    // The red zone may reach below the mapping.
    return {stack_pointer, {room.data(), memory_(stack_pointer, room.data(), size)}};
}

Copy Copier::copy(uint64_t stack_pointer, const Plan& plan) const {
    Copy result;
    BlockCache memory(memory_);
    for (const Chain& chain : plan.chains) {
        result.chains.push_back(follow(chain, plan.record_limit, memory));
    }
    for (const auto& [address, size] : plan.spans) {
        memory.read(address, size);
    }
    result.snapshot = memory.take_blocks();
    const auto add_stack = [&](uint64_t start) {
        Piece& stack = result.stacks.emplace_back();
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
