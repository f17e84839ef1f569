// The "START SIZE NAME" lines with which a JIT compiler announces its code.
#pragma once

#include "cursor.hpp"

#include <deque>
#include <map>
#include <string>

namespace stackpeek {

class PerfMap {
  public:
    struct Entry {
        uint64_t start;
        uint64_t size;
        std::string name;
    };

    // Adds whole lines, of which the later wins an overlap. Returns how many made no sense.
    uint64_t add_lines(Bytes text);

    const Entry* find(uint64_t address);

  private:
    bool add_line(Bytes line);
    void place_new_entries();
    void place(const Entry& entry);
    [[nodiscard]] const Entry* owner_of(uint64_t address) const;

    std::deque<Entry> entries_;
    size_t placed_ = 0;
    // From each key up to the next, the entry in force, or null in a gap.
    std::map<uint64_t, const Entry*> owners_;
};

} // namespace stackpeek
