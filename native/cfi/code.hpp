// A range of executable memory, with a cache of what the unwinder has learned about its addresses.
#pragma once

#include "cfi/inference.hpp"

#include <memory>

namespace stackpeek::cfi {

// Returns a .debug_frame section that covers a virtual address in the file, or no bytes. The flag
// says that the address is the last byte of a call.
using FallbackCfi = std::function<std::string(uint64_t, bool)>;

// Returns the table that a JIT compiler has published for a runtime address, or null. The table
// holds runtime addresses, and must outlive the unwinder.
using FindJitTable = std::function<FrameTable*(uint64_t)>;

// A range of executable memory and the unwind information of the file behind it.
struct CodeRegion {
    Range range;
    uint64_t bias = 0;
    std::vector<FrameTable*> tables; // must outlive the unwinder
    ReadCode read_code;              // takes a virtual address in the file; may be empty
    FallbackCfi fallback_cfi;        // asked where no table covers an address; may be empty
    FindJitTable find_jit_table;     // the same, for generated code
    uint64_t entry_point = 0;        // the runtime address at which the file's program starts
    bool is_generated = false;       // by a JIT compiler, which may also rewrite it
};

// The rules that were inferred for an address without CFI. Each part is computed on first use.
struct Inference {
    std::optional<InferredRules> epilogue;
    std::optional<std::vector<InferredRules>> prologues;
    // By a function's entry address: the rules found by following its code from there to here.
    std::unordered_map<uint64_t, Reach> by_entry;

    // Returns whether any of the prologues sets up a frame pointer.
    [[nodiscard]] bool has_frame_pointer() const;
};

// What is known about one instruction address.
struct AddressInfo {
    static constexpr size_t kCodeBefore = 15, kCodeSize = 32;

    std::optional<Rules> rules;
    std::string table; // what `rules` points into, if they came from `fallback_cfi`
    // The machine code from kCodeBefore bytes before the address. It is read only if there are no
    // rules, or if the address is the last byte of a function.
    std::string code;
    std::unique_ptr<Inference> inference;
    uint64_t checked_at = 0; // the number of the walk that last compared `code` with the memory
};

// A CodeRegion with a cache of the unwind rules of its addresses. References into it stay valid.
class Code {
  public:
    explicit Code(CodeRegion code_region) : region(std::move(code_region)) {}

    // Returns what is known about an address during the walk with this number.
    AddressInfo& info(uint64_t address, bool is_return, uint64_t walk);
    // Returns the x86-64 call instruction that ends at `address`, if there is one.
    CallSite call_before(uint64_t address);
    [[nodiscard]] std::optional<Fde> find_fde(uint64_t address) const;
    // Reads code at a runtime address. Bytes before the start of the region read as zeros.
    [[nodiscard]] std::string read(uint64_t address, size_t before, size_t size) const;
    [[nodiscard]] CodeAnalyzer analyzer(size_t& budget) const {
        return {region.read_code, region.range, region.bias, budget};
    }

    CodeRegion region;

  private:
    void fill(AddressInfo& info, uint64_t address, bool is_return) const;

    std::unordered_map<uint64_t, AddressInfo> by_address_;
    std::unordered_map<uint64_t, CallSite> calls_;
};

} // namespace stackpeek::cfi
