// Checks that the code on a thread's stack is still mapped as it was when the memory map was read.
// While the thread is stopped or blocked, that code cannot be unloaded, so the answer is exact even
// if the process loads one library after another at the same address.
#pragma once

#include "cursor.hpp"

#include <bitset>
#include <string>
#include <vector>

namespace stackpeek::process {

// An executable mapping, as /proc/PID/maps showed it.
struct CodeMapping {
    uint64_t start, end, offset, device, inode;
    std::string name;
};

// The executable mappings of a process. `CodeMappings` in _core.pyi documents the arguments.
class CodeMappings {
  public:
    CodeMappings() = default;
    CodeMappings(int maps_fd, int map_files_fd, std::vector<CodeMapping> mappings);

    // The progress of one check, which may cover several threads that are stopped together.
    struct Check {
        std::vector<bool> is_done;     // by mapping
        std::vector<uint64_t> changed; // start addresses
    };

    // Checks each file's mapping that one of the aligned words in `memory` points into. The words
    // of a stack include all its return addresses, so this needs no unwinding.
    void check(Bytes memory, Check& progress) const;
    void check(const std::vector<uint64_t>& words, Check& progress) const;
    [[nodiscard]] bool is_empty() const { return mappings_.empty(); }
    [[nodiscard]] bool contains(uint64_t address) const { return find(address) != nullptr; }
    // Returns the current text of /proc/PID/maps, which is empty after an exit or an exec.
    [[nodiscard]] std::string read_maps() const;

  private:
    static constexpr unsigned kBlockBits = 16;
    static constexpr size_t kFilterSize = 1U << 15U;

    [[nodiscard]] const CodeMapping* find(uint64_t address) const;
    [[nodiscard]] bool is_current(const CodeMapping& mapping) const;

    int maps_fd_ = -1;
    int map_files_fd_ = -1;
    std::vector<CodeMapping> mappings_; // sorted
    // A hash set of the blocks of addresses that hold code. Most words of a stack miss it, and then
    // need no search while the thread is stopped.
    std::bitset<kFilterSize> filter_;
};

} // namespace stackpeek::process
