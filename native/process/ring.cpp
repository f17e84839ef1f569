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

} // namespace stackpeek::process
