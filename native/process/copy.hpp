// Copies what a thread is doing out of its process: its stack, and linked lists of records.
#pragma once

#include "cursor.hpp"

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace stackpeek::process {

// A pointer in a record, and how much of its target belongs in the snapshot.
struct Pointer {
    uint64_t offset;
    uint64_t size;
    std::vector<Pointer> inside; // pointers in that target
};

// A linked list, such as an interpreter's frames.
struct Chain {
    uint64_t origin;
    std::vector<uint64_t> hops; // from `origin`, add each offset and follow the pointer there
    uint64_t next;              // the offset of the link in a record
    uint64_t record_size;
    uint64_t tail_size; // what follows a record is copied with it, as far as the memory reaches
    std::vector<Pointer> pointers;
};

struct Plan {
    std::vector<Chain> chains;
    std::vector<uint64_t> other_stacks; // where to copy from, besides the stack pointer
    uint64_t stack_limit;
    uint64_t record_limit;
    std::vector<std::pair<uint64_t, uint64_t>> spans; // address and size, for the snapshot
};

struct Piece {
    uint64_t address;
    std::string bytes;
};

struct Records {
    std::vector<Piece> records;
    bool complete = false; // the list ended in a null pointer
};

struct Copy {
    std::vector<Piece> stacks;
    std::vector<Records> chains;
    std::vector<Piece> snapshot; // every block of memory that was read, apart from the stacks
};

constexpr uint64_t kBlockSize = 1024;

// Reads from an address into a buffer of that size, and returns how much there was.
using Memory = std::function<size_t(uint64_t, char*, size_t)>;

// `descriptor` is that of /proc/PID/mem.
Memory memory_behind(int descriptor);

// An interpreter's frames lie side by side, so one read of a block serves dozens.
class BlockCache {
  public:
    explicit BlockCache(const Memory& memory) : memory_(memory) {}

    std::string read(uint64_t address, uint64_t size);
    // What a record points to may be freed as soon as its thread moves on.
    void keep(const std::string& record, const std::vector<Pointer>& pointers);
    std::vector<Piece> take_blocks();

  private:
    const Memory& memory_;
    std::unordered_set<uint64_t> kept_;
    std::unordered_map<uint64_t, std::string> blocks_;
};

class Copier {
  public:
    // `mapping_ends` is sorted.
    Copier(Memory memory, std::vector<uint64_t> mapping_ends)
        : memory_(std::move(memory)), mapping_ends_(std::move(mapping_ends)) {}

    // With a stack pointer of zero, copies the chains alone.
    [[nodiscard]] Copy copy(uint64_t stack_pointer, const Plan& plan) const;
    // Returns an address, and the bytes there. They lie in `room`, which only grows.
    std::pair<uint64_t, Bytes> copy_stack(uint64_t stack_pointer, uint64_t limit,
                                          std::string& room) const;
    [[nodiscard]] const Memory& memory() const { return memory_; }

  private:
    Memory memory_;
    std::vector<uint64_t> mapping_ends_;
};

} // namespace stackpeek::process
