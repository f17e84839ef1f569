#include "perf_map.hpp"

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
        const uint64_t end = *start + *size;
        const auto after = owners_.insert_or_assign(end, find(end)).first;
        owners_.erase(owners_.lower_bound(*start), after);
        entries_.push_back({*start, *size, std::string(line)});
        owners_.emplace_hint(after, *start, &entries_.back());
    }
    return true;
}

const PerfMap::Entry* PerfMap::find(uint64_t address) const {
    const auto after = owners_.upper_bound(address);
    return after == owners_.begin() ? nullptr : std::prev(after)->second;
}

} // namespace stackpeek
