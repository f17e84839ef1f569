// Search in an ELF symbol table.
#pragma once

#include "cursor.hpp"
#include "intervals.hpp"

#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace stackpeek {

struct ElfSymbol {
    Bytes name; // without its version suffix
    uint64_t start = 0;
    uint64_t size = 0;
    uint8_t type = 0;
    uint8_t binding = 0;
    uint16_t section = 0;
    uint32_t number = 0;
};

class SymbolTable {
  public:
    struct Owner {
        uint32_t number;
        uint64_t start;
    };

    // `unloaded` marks the sections that are not in memory, whose symbols have no address.
    SymbolTable(Bytes symbols, Bytes strings, bool is_64_bit, std::vector<bool> unloaded);

    // For each address, the innermost symbol that covers it. Failing that, a symbol without a
    // size if nothing else starts between it and the address.
    std::vector<std::optional<ElfSymbol>> lookup(const std::vector<uint64_t>& addresses);

    // What `lookup` finds, if that has a size. None also until the table has been sorted.
    std::optional<Owner> owner_of(uint64_t address);

    [[nodiscard]] uint32_t size() const { return count_; }
    [[nodiscard]] ElfSymbol read(uint32_t number) const;
    [[nodiscard]] std::vector<ElfSymbol> named(Bytes name) const;
    [[nodiscard]] std::vector<ElfSymbol> containing(Bytes part) const;
    [[nodiscard]] bool has_local_functions() const;

  private:
    using Index = Intervals<uint32_t>;

    [[nodiscard]] bool has_address(const ElfSymbol& symbol) const;
    [[nodiscard]] ElfSymbol read_unnamed(uint32_t number) const;
    template <typename Accept> std::vector<ElfSymbol> select(const Accept& accept) const;
    void prepare_for(const std::vector<uint64_t>& addresses);
    [[nodiscard]] Index index_all() const;
    [[nodiscard]] Index index_near(std::vector<uint64_t> addresses) const;
    [[nodiscard]] std::optional<ElfSymbol> search(const Index& index, uint64_t address) const;

    Bytes symbols_;
    Bytes strings_;
    bool is_64_bit_;
    std::vector<bool> unloaded_;
    uint64_t entry_size_;
    uint32_t count_;
    std::mutex mutex_;
    unsigned repeats_ = 0;
    unsigned scans_ = 0;
    // What those found. The ranks of a job all ask for the same addresses.
    std::unordered_map<uint64_t, std::optional<ElfSymbol>> scanned_;
    std::optional<Index> index_;
    // For the items of the index: the symbol that owns all from there to the item's end, or to the
    // next item, once that is known.
    std::vector<std::optional<uint32_t>> plain_owners_;
};

} // namespace stackpeek
