// The symbol table as Python holds it.
#pragma once

#include "bindings/convert.hpp"
#include "symbol_table.hpp"

namespace stackpeek::bindings {

struct HeldSymbolTable {
    struct Names {
        nb::object linkage;
        nb::object readable;
        nb::object start;
    };

    HeldSymbolTable(nb::handle symbols, nb::handle strings, bool is_64_bit,
                    std::vector<bool> unloaded)
        : table(buffers.hold(symbols), buffers.hold(strings), is_64_bit, std::move(unloaded)) {}

    Buffers buffers;
    SymbolTable table;
    // Of the symbols that a shortcut has named, by their numbers.
    std::vector<Names> names;
};

} // namespace stackpeek::bindings
