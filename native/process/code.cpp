// Checks that the code on a thread's stack is still mapped as it was when the memory map was read.
#include "process/code.hpp"

#include "map_query.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>

namespace stackpeek::process {
namespace {

constexpr size_t kReadSize = 1U << 16U;
constexpr size_t kMaxMapsSize = 1U << 28U;

std::string to_hex(uint64_t number) {
    std::array<char, 16> digits{};
    return {digits.data(),
            std::to_chars(digits.data(), digits.data() + digits.size(), number, 16).ptr};
}

// Returns the path of the file that is mapped at exactly this range, spelled as in /proc/PID/maps.
std::string mapped_path(int map_files_fd, const CodeMapping& mapping) {
    const std::string link = to_hex(mapping.start) + '-' + to_hex(mapping.end);
    std::string path(PATH_MAX, '\0');
    path.resize(
        std::max<ssize_t>(readlinkat(map_files_fd, link.c_str(), path.data(), path.size()), 0));
    for (size_t at = path.find('\n'); at != std::string::npos; at = path.find('\n', at)) {
        path.replace(at, 1, "\\012");
    }
    return path;
}

} // namespace

CodeMappings::CodeMappings(int maps_fd, int map_files_fd, std::vector<CodeMapping> mappings)
    : maps_fd_(maps_fd), map_files_fd_(map_files_fd), mappings_(std::move(mappings)) {
    for (const CodeMapping& mapping : mappings_) {
        const uint64_t first = mapping.start >> kBlockBits;
        const uint64_t last = std::min((mapping.end - 1) >> kBlockBits, first + kFilterSize);
        for (uint64_t block = first; block <= last; ++block) {
            filter_.set(block % kFilterSize);
        }
    }
}

const CodeMapping* CodeMappings::find(uint64_t address) const {
    if (!filter_[(address >> kBlockBits) % kFilterSize]) {
        return nullptr;
    }
    const auto found = std::upper_bound(
        mappings_.begin(), mappings_.end(), address,
        [](uint64_t wanted, const CodeMapping& mapping) { return wanted < mapping.end; });
    return found != mappings_.end() && found->start <= address ? &*found : nullptr;
}

bool CodeMappings::is_current(const CodeMapping& mapping) const {
    if (mapping.name.empty()) {
        return true;
    }
    if (map_files_fd_ >= 0) {
        return mapped_path(map_files_fd_, mapping) == mapping.name;
    }
    return has_code_mapping(maps_fd_, mapping.start, mapping.end, mapping.offset, mapping.device,
                            mapping.inode);
}

void CodeMappings::check(Bytes memory, Check& progress) const {
    progress.is_done.resize(mappings_.size());
    for (Cursor cursor(memory.substr(0, memory.size() - (memory.size() % 8))); !cursor.at_end();) {
        const CodeMapping* mapping = find(cursor.u64());
        if (mapping != nullptr && !progress.is_done[mapping - mappings_.data()]) {
            progress.is_done[mapping - mappings_.data()] = true;
            if (!is_current(*mapping)) {
                progress.changed.push_back(mapping->start);
            }
        }
    }
}

void CodeMappings::check(const std::vector<uint64_t>& words, Check& progress) const {
    check({reinterpret_cast<const char*>(words.data()), 8 * words.size()}, progress);
}

std::string CodeMappings::read_maps() const {
    std::string text;
    std::string buffer(kReadSize, '\0');
    while (text.size() < kMaxMapsSize) {
        const ssize_t count =
            pread(maps_fd_, buffer.data(), buffer.size(), static_cast<off_t>(text.size()));
        if (count <= 0) {
            return count == 0 ? text : "";
        }
        text.append(buffer, 0, count);
    }
    return "";
}

} // namespace stackpeek::process
