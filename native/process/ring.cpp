#include "process/ring.hpp"

#include <linux/perf_event.h>

#include <algorithm>

namespace stackpeek::process {

std::string drain_ring(Bytes mapping) {
    const auto layout = Cursor(mapping).read<perf_event_mmap_page>();
    const Bytes ring = Cursor(mapping, layout.data_offset).bytes(layout.data_size);
    // The kernel writes on other CPUs meanwhile, so head and tail need ordered access.
    auto* shared = reinterpret_cast<perf_event_mmap_page*>(const_cast<char*>(mapping.data()));
    const uint64_t head = __atomic_load_n(&shared->data_head, __ATOMIC_ACQUIRE);
    const uint64_t count = head - layout.data_tail;
    if (ring.empty() || count > ring.size()) {
        throw Corrupt("a perf ring holds more than it has room for");
    }
    std::string records(ring.substr(layout.data_tail % ring.size(), count));
    records += ring.substr(0, count - records.size());
    __atomic_store_n(&shared->data_tail, head, __ATOMIC_RELEASE);
    return records;
}

void drain_bpf_ring(Bytes consumer, Bytes producer, const std::function<bool(Bytes)>& take) {
    constexpr uint32_t kIsBusy = 1U << 31U;
    constexpr uint32_t kIsDiscarded = 1U << 30U;
    const Bytes data = Cursor(producer, consumer.size()).rest();
    if (consumer.size() < 8 || data.size() < 16) {
        throw Corrupt("a BPF ring is not mapped whole");
    }
    auto* tail = reinterpret_cast<uint64_t*>(const_cast<char*>(consumer.data()));
    const auto* head = reinterpret_cast<const uint64_t*>(producer.data());
    while (*tail < __atomic_load_n(head, __ATOMIC_ACQUIRE)) {
        Cursor cursor(data, *tail % (data.size() / 2));
        const auto* first = reinterpret_cast<const uint32_t*>(cursor.bytes(8).data());
        const uint32_t header = __atomic_load_n(first, __ATOMIC_ACQUIRE);
        const uint32_t size = header & (kIsDiscarded - 1);
        if ((header & kIsBusy) != 0 ||
            ((header & kIsDiscarded) == 0 && !take(cursor.bytes(size)))) {
            return;
        }
        __atomic_store_n(tail, *tail + 8 + ((size + 7) & ~7U), __ATOMIC_RELEASE);
    }
}

} // namespace stackpeek::process
