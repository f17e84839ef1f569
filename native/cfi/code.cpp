// Looks up and caches the unwind rules and the machine code for the addresses of a region.
#include "cfi/code.hpp"

namespace stackpeek::cfi {
namespace {

// A JIT compiler reuses memory without notice, so its code is read again after this many walks.
constexpr uint64_t kWalksBetweenChecks = 64;
constexpr size_t kMaxCachedCalls = 1U << 16U;

} // namespace

bool Inference::has_frame_pointer() const {
    return prologues && std::any_of(prologues->begin(), prologues->end(), [](const auto& found) {
               return found.rules.cfa.source == x86::kRbp && found.rules.cfa.offset == 16;
           });
}

std::optional<Fde> Code::find_fde(uint64_t address) const {
    for (FrameTable* table : region.tables) {
        if (std::optional<Fde> fde = table->find(address - region.bias)) {
            return fde;
        }
    }
    FrameTable* published = region.find_jit_table ? region.find_jit_table(address) : nullptr;
    return published == nullptr ? std::nullopt : published->find(address);
}

std::string Code::read(uint64_t address, size_t before, size_t size) const {
    if (!region.read_code) {
        return {};
    }
    const size_t missing = before - std::min<uint64_t>(before, address - region.range.start);
    const uint64_t start = address - before + missing;
    const std::string code = region.read_code(start - region.bias, size - missing);
    return code.empty() ? code : std::string(missing, '\0') + code;
}

void Code::fill(AddressInfo& info, uint64_t address, bool is_return) const {
    const uint64_t in_file = address - region.bias;
    if (const std::optional<Fde> fde = find_fde(address)) {
        info.rules = rules_at(*fde, in_file);
        if (in_file + 1 != fde->range.end) {
            return;
        }
    } else if (region.fallback_cfi) {
        info.table = region.fallback_cfi(in_file, is_return);
        if (const std::optional<Fde> fallback =
                FrameTable({info.table, 0}, {}, false, 8).find(in_file)) {
            info.rules = rules_at(*fallback, in_file);
            return;
        }
    }
    info.code = read(address, AddressInfo::kCodeBefore, AddressInfo::kCodeSize);
}

AddressInfo& Code::info(uint64_t address, bool is_return, uint64_t walk) {
    AddressInfo& info = by_address_[address];
    if (info.checked_at == 0) {
        fill(info, address, is_return);
        info.checked_at = walk;
    } else if (region.is_generated && !info.rules &&
               walk - info.checked_at >= kWalksBetweenChecks) {
        // Once the process has exited, what was learned earlier is the best that is known.
        std::string code = read(address, AddressInfo::kCodeBefore, AddressInfo::kCodeSize);
        if (!code.empty() && code != info.code) {
            info = {};
            calls_.clear();
            fill(info, address, is_return);
        }
        info.checked_at = walk;
    }
    return info;
}

CallSite Code::call_before(uint64_t address) {
    if (const auto known = calls_.find(address); known != calls_.end()) {
        return known->second;
    }
    if (calls_.size() == kMaxCachedCalls) {
        calls_.clear();
    }
    const CallSite call = find_call(read(address, kMaxCallSize, kMaxCallSize), address);
    return calls_[address] = call;
}

} // namespace stackpeek::cfi
