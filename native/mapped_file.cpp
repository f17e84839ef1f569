#include "mapped_file.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>

namespace stackpeek {

// Regions are reused but never freed, so the signal handler can walk them without a lock.
struct GuardedRegion {
    std::atomic<uintptr_t> start{0};
    std::atomic<uint64_t> size{0};
    std::atomic<bool> damaged{false};
    GuardedRegion* next = nullptr;
    GuardedRegion* next_unused = nullptr;
};

namespace {

std::atomic<GuardedRegion*> regions{nullptr};
GuardedRegion* unused_regions = nullptr;
std::mutex regions_mutex;
struct sigaction previous_action;
uintptr_t page_size;

bool replace_with_zeros(uintptr_t address) {
    for (GuardedRegion* region = regions; region != nullptr; region = region->next) {
        const uintptr_t start = region->start;
        const uint64_t size = region->size;
        if (address - start < size) {
            region->damaged = true;
            const uintptr_t page = address & ~(page_size - 1);
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            return mmap(reinterpret_cast<void*>(page), start + size - page, PROT_READ,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
        }
    }
    return false;
}

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
    const bool is_fault = info->si_code > 0;
    if (is_fault && replace_with_zeros(reinterpret_cast<uintptr_t>(info->si_addr))) {
        return;
    }
    // Not ours. A fault repeats by itself once we return; a signal that was sent does not.
    sigaction(signal, &previous_action, nullptr);
    if (!is_fault) {
        (void)raise(signal);
    }
}

void install_handler() {
    page_size = sysconf(_SC_PAGESIZE);
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &previous_action);
}

GuardedRegion* guard(void* start, uint64_t size) {
    const std::scoped_lock lock(regions_mutex);
    if (regions == nullptr) {
        install_handler();
    }
    GuardedRegion* region = unused_regions;
    if (region != nullptr) {
        unused_regions = region->next_unused;
    } else {
        region = new GuardedRegion;
        region->next = regions;
        regions = region;
    }
    region->damaged = false;
    region->start = reinterpret_cast<uintptr_t>(start);
    region->size = size;
    return region;
}

void* map(int descriptor, uint64_t size) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category());
    }
    return start;
}

} // namespace

MappedFile::MappedFile(int descriptor, uint64_t size)
    : start_(map(descriptor, size)), size_(size), guard_(guard(start_, size)) {}

MappedFile::~MappedFile() {
    const std::scoped_lock lock(regions_mutex);
    guard_->size = 0;
    guard_->next_unused = unused_regions;
    unused_regions = guard_;
    munmap(start_, size_);
}

bool MappedFile::damaged() const {
    return guard_->damaged;
}

} // namespace stackpeek
