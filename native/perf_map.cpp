#include "perf_map.hpp"

#include "intervals.hpp"

#include <charconv>
#include <optional>

namespace stackpeek {
namespace {

constexpr Bytes kBlank = " \t\r";

Bytes trim(Bytes text) {
    const size_t first = text.find_first_not_of(kBlank);
    return first == Bytes::npos ? Bytes()
                                : text.substr(first, text.find_last_not_of(kBlank) + 1 - first);
}

// Removes the first word from `line` and reads it. Java writes "0x"; the others do not.
std::optional<uint64_t> take_hex(Bytes& line) {
    Bytes word = line.substr(0, line.find_first_of(kBlank));
    line = trim(line.substr(word.size()));
    if (word.substr(0, 2) == "0x" || word.substr(0, 2) == "0X") {
        word.remove_prefix(2);
    }
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value, 16);
    return error == std::errc() && end == word.end() ? std::optional(value) : std::nullopt;
}

} // namespace

uint64_t PerfMap::add_lines(Bytes text) {
    uint64_t rejected = 0;
    for (Cursor cursor(text); !cursor.at_end();) {
        const Bytes line = trim(cursor.string('\n'));
        if (!line.empty() && !add_line(line)) {
            ++rejected;
        }
    }
    return rejected;
}

bool PerfMap::add_line(Bytes line) {
    const std::optional<uint64_t> start = take_hex(line);
    const std::optional<uint64_t> size = take_hex(line);
    if (!start || !size || line.empty() || *size > UINT64_MAX - *start) {
        return false;
    }
    if (*size != 0) {
        entries_.push_back({*start, *size, std::string(line)});
    }
    return true;
}

// In the order of their addresses, the tree is walked in the CPU's cache. The order of their lines
// matters only among those that overlap.
void PerfMap::place_new_entries() {
    struct New {
        Range range;
        size_t number;
    };
    std::vector<New> fresh;
    for (; placed_ < entries_.size(); ++placed_) {
        const Entry& entry = entries_[placed_];
        fresh.push_back({{entry.start, entry.start + entry.size}, placed_});
    }
    std::sort(fresh.begin(), fresh.end(),
              [](const New& a, const New& b) { return a.range.start < b.range.start; });
    for (auto first = fresh.begin(); first != fresh.end();) {
        auto last = first + 1;
        for (uint64_t reach = first->range.end; last != fresh.end() && last->range.start < reach;
             ++last) {
            reach = std::max(reach, last->range.end);
        }
        std::sort(first, last, [](const New& a, const New& b) { return a.number < b.number; });
        for (; first != last; ++first) {
            place(entries_[first->number]);
        }
    }
}

void PerfMap::place(const Entry& entry) {
    const uint64_t end = entry.start + entry.size;
    const auto after = owners_.insert_or_assign(end, owner_of(end)).first;
    owners_.erase(owners_.lower_bound(entry.start), after);
    owners_.emplace_hint(after, entry.start, &entry);
}

const PerfMap::Entry* PerfMap::find(uint64_t address) {
    place_new_entries();
    return owner_of(address);
}

const PerfMap::Entry* PerfMap::owner_of(uint64_t address) const {
    const auto after = owners_.upper_bound(address);
    return after == owners_.begin() ? nullptr : std::prev(after)->second;
}

} // namespace stackpeek
