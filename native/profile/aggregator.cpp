// Unwinds a profile's samples, gives each distinct stack an ID, and counts the samples by stack. A
// CFrame is a record that CPython keeps on the C stack for each call of its interpreter loop.
#include "profile/aggregator.hpp"

#include <algorithm>
#include <utility>

namespace stackpeek::profile {
namespace {

constexpr size_t kMaxFrames = 4096;
constexpr size_t kTypicalCframes = 16;
constexpr uint64_t kCframeSize = 24;
constexpr uint64_t kEntryOverhead = 128; // of a hash table's node, and the vectors of its value

using Words = std::vector<uint64_t>;

LeafFrame to_leaf_frame(const cfi::Frame& frame) {
    return {frame.pc, frame.is_return, frame.is_inferred, frame.precedes_gap};
}

// Returns the ID of the key `words` + `text`, and whether it is new. Only a new key is allocated.
std::pair<uint32_t, bool> intern(const Words& words, Bytes text, std::string& scratch,
                                 std::unordered_map<std::string, uint32_t>& ids) {
    scratch.assign(reinterpret_cast<const char*>(words.data()), 8 * words.size()).append(text);
    const auto [found, is_new] = ids.try_emplace(scratch, ids.size());
    return {found->second, is_new};
}

// Returns the CFrame at `address`, or no bytes if it is outside the copied stacks.
Bytes read_cframe(const Sample& sample, uint64_t address) {
    const auto read = [&](uint64_t start, Bytes copy) {
        const uint64_t offset = address - start;
        const bool is_inside = offset < copy.size() && kCframeSize <= copy.size() - offset;
        return is_inside ? copy.substr(offset, kCframeSize) : Bytes();
    };
    Bytes found = read(sample.stack_address, sample.stack);
    for (const auto& [start, copy] : sample.other_memory) {
        found = found.empty() ? read(start, copy) : found;
    }
    return found;
}

// Follows the CFrames through the copied stack. The last one is outside it, and has no bytes.
std::vector<std::pair<uint64_t, Bytes>> find_cframes(const Sample& sample, uint64_t link) {
    std::vector<std::pair<uint64_t, Bytes>> found;
    found.reserve(kTypicalCframes);
    uint64_t address = link + 8 <= kCframeSize ? sample.cframe : 0;
    while (address != 0) {
        const bool is_in_order = found.empty() || address > found.back().first;
        const Bytes bytes = is_in_order ? read_cframe(sample, address) : Bytes();
        found.emplace_back(address, bytes);
        address = bytes.empty() ? 0 : Cursor(bytes, link).u64();
    }
    return found;
}

// Maps each address to the index of the frame that contains it, or to `frames.size()` if none does.
Words find_containing_frames(Words addresses, const std::vector<cfi::Frame>& frames) {
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    for (const cfi::Frame& frame : frames) {
        lowest = std::min(lowest, frame.sp);
        highest = std::max(highest, frame.cfa);
    }
    for (uint64_t& address : addresses) {
        const auto contains = [&](const cfi::Frame& frame) {
            return frame.sp <= address && address < frame.cfa;
        };
        const bool is_in_range = lowest <= address && address < highest;
        address = is_in_range
                      ? std::find_if(frames.begin(), frames.end(), contains) - frames.begin()
                      : frames.size();
    }
    return addresses;
}

} // namespace

uint64_t encode_frame(const LeafFrame& frame) {
    const auto& [pc, is_return, is_inferred, precedes_gap] = frame;
    return (8 * pc) + (is_return ? 4 : 0) + (is_inferred ? 2 : 0) + (precedes_gap ? 1 : 0);
}

size_t SampleAggregator::LocationHash::operator()(const PythonLocation& location) const noexcept {
    size_t hash = 0;
    for (const uint64_t word : location) {
        hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    }
    return hash;
}

uint32_t SampleAggregator::intern_location(const PythonFrame& frame, const Program& program) {
    const PythonLocation location{program.id, frame.code, frame.instruction, frame.flags,
                                  frame.fingerprint};
    const auto [found, is_new] = location_ids_.try_emplace(location, location_ids_.size());
    if (is_new) {
        locations.push_back(location);
    }
    return found->second;
}

Stack SampleAggregator::split(const Sample& sample, const Program& program, cfi::Walk& walk) {
    const auto cframes = find_cframes(sample, program.cframe_previous);
    std::vector<std::pair<uint64_t, uint32_t>> python;
    Words markers;
    python.reserve(sample.python.size());
    markers.reserve(sample.python.size() + cframes.size());
    for (const PythonFrame& frame : sample.python) {
        python.emplace_back(frame.address, intern_location(frame, program));
        markers.push_back(frame.address);
    }
    for (const auto& [address, bytes] : cframes) {
        markers.push_back(address);
    }
    const Words frame_indices = find_containing_frames(std::move(markers), walk.frames);
    const auto innermost = std::min_element(frame_indices.begin(), frame_indices.end());
    const bool has_marker = innermost != frame_indices.end() && *innermost < walk.frames.size();
    const size_t leaf_count = has_marker ? *innermost : 0;

    Stack stack{};
    stack.leaf_frames.reserve(leaf_count);
    for (size_t i = 0; i < leaf_count; ++i) {
        stack.leaf_frames.push_back(to_leaf_frame(walk.frames[i]));
    }
    walk.frames.erase(walk.frames.begin(),
                      walk.frames.begin() + static_cast<ptrdiff_t>(leaf_count));

    const uint32_t tid = options_.by_thread ? sample.tid : 0;
    const Bytes name = options_.by_thread ? sample.thread_name : Bytes();
    Words& key = key_words_;
    key = {program.id,
           tid,
           static_cast<uint64_t>(walk.end),
           sample.is_python_complete,
           walk.frames.size(),
           python.size(),
           cframes.size()};
    for (const cfi::Frame& frame : walk.frames) {
        key.push_back(encode_frame(to_leaf_frame(frame)));
    }
    for (size_t i = 0; i < frame_indices.size(); ++i) {
        key.push_back(((frame_indices[i] - leaf_count) << 32U) |
                      (i < python.size() ? python[i].second : 0));
    }
    const auto [id, is_new] = intern(key, name, key_bytes_, prefix_ids_);
    if (is_new) {
        footprint += kEntryOverhead + key_bytes_.size() + (walk.frames.size() * sizeof(cfi::Frame));
        prefixes.push_back({program.id,
                            tid,
                            std::string(name),
                            walk,
                            std::move(python),
                            sample.is_python_complete,
                            {}});
        for (const auto& [address, bytes] : cframes) {
            prefixes.back().cframes.push_back({address, std::string(bytes)});
        }
    }
    stack.prefix = id;
    return stack;
}

std::optional<uint32_t> SampleAggregator::identify(const Sample& sample, const Program& program) {
    if (options_.only_with_gil && !sample.holds_gil) {
        return std::nullopt;
    }
    cfi::Walk walk;
    if (sample.pc && program.unwinder != nullptr) {
        cfi::Registers registers = sample.registers;
        cfi::StackMemory memory;
        memory.add(sample.stack_address, sample.stack);
        for (const auto& [address, bytes] : sample.other_memory) {
            memory.add(address, bytes);
        }
        if (sample.read_memory) {
            memory.read_missing = [&](uint64_t address, size_t size) {
                std::string bytes(std::min<size_t>(size, 8), '\0');
                bytes.resize(sample.read_memory(address, bytes.data(), bytes.size()));
                return bytes;
            };
        }
        walk = program.unwinder->unwind(*sample.pc, registers, memory, kMaxFrames);
    }
    if (!sample.pc && sample.kernel.empty()) {
        walk.end = cfi::End::lacks_register;
    }
    last_end = walk.end;
    Stack stack = split(sample, program, walk);
    Words& key = key_words_;
    key = {stack.prefix, stack.leaf_frames.size()};
    for (const LeafFrame& frame : stack.leaf_frames) {
        key.push_back(encode_frame(frame));
    }
    key.insert(key.end(), sample.kernel.begin(), sample.kernel.end());
    const auto [id, is_new] = intern(key, {}, key_bytes_, stack_ids_);
    if (is_new) {
        footprint += kEntryOverhead + (2 * key_bytes_.size());
        counts.push_back(0);
        stack.kernel = sample.kernel;
        stacks.push_back(std::move(stack));
    }
    return id;
}

void SampleAggregator::add_other_stacks(Sample& sample, const process::ReadMemory& memory,
                                        const std::vector<uint64_t>& registers) const {
    const auto offsets = go_offsets.find(sample.pid);
    if (offsets == go_offsets.end()) {
        return;
    }
    if (registers.empty()) {
        sample.read_memory = memory;
    } else {
        copy_go_stacks(offsets->second, memory, registers, sample);
    }
}

void SampleAggregator::count(const TimedSample& sample) {
    counts.at(sample.stack) += sample.weight;
    sample_count += sample.weight;
    if (options_.keep_timeline) {
        timeline.push_back(sample);
    }
}

void SampleAggregator::move_samples(SampleAggregator& to) {
    to.counts = std::exchange(counts, {});
    to.sample_count = std::exchange(sample_count, 0);
    to.footprint = std::exchange(footprint, 0);
    to.prefixes = std::exchange(prefixes, {});
    to.stacks = std::exchange(stacks, {});
    to.timeline = std::exchange(timeline, {});
    locations.clear();
    prefix_ids_.clear();
    stack_ids_.clear();
    location_ids_.clear();
}

} // namespace stackpeek::profile
