// .debug_ranges and .debug_rnglists: where an entry's code lies.
#pragma once

#include "dwarf/info.hpp"

namespace stackpeek::dwarf {

// Replaces the content of `ranges` with the entry's, less those that the linker discarded.
void read_ranges(const Unit& unit, const Entry& entry, std::vector<Range>& ranges);

} // namespace stackpeek::dwarf
