// .debug_aranges: which unit describes an address.
#pragma once

#include "dwarf/info.hpp"

namespace stackpeek::dwarf {

// Maps addresses to the numbers of units. Clang writes no .debug_aranges, and one file may mix
// compilers, so each unit that the section leaves out is asked itself. Sets `fault` on damage.
Intervals<uint32_t> index_units(const DebugInfo& file, const char*& fault);

} // namespace stackpeek::dwarf
