#include "dwarf/dwarf.hpp"

#include "bindings/convert.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace stackpeek::bindings {
namespace {

dwarf::Sections hold_sections(Buffers& buffers, const nb::dict& sections) {
    const auto hold = [&](const char* name) {
        return sections.contains(name) ? buffers.hold(sections[name]) : Bytes();
    };
    return {hold("info"),   hold("abbrev"),   hold("aranges"),     hold("line"),
            hold("str"),    hold("line_str"), hold("str_offsets"), hold("addr"),
            hold("ranges"), hold("rnglists")};
}

struct HeldDwarf {
    HeldDwarf(const nb::dict& sections, uint64_t code_start, uint64_t code_end,
              const nb::dict& supplement)
        : reader(hold_sections(buffers, sections), {code_start, code_end},
                 hold_sections(buffers, supplement)) {}

    Buffers buffers;
    dwarf::Dwarf reader;
};

nb::object number_or_none(uint32_t number) {
    return number == 0 ? nb::none() : nb::object(nb::int_(number));
}

nb::list lookup(HeldDwarf& self, const std::vector<uint64_t>& addresses,
                const std::vector<bool>& lines_only, unsigned threads) {
    nb::list found;
    Texts texts;
    for (const auto& location :
         without_gil([&] { return self.reader.lookup(addresses, lines_only, threads); })) {
        if (location.places.empty()) {
            found.append(nb::none());
            continue;
        }
        nb::list places;
        for (const dwarf::Place& place : location.places) {
            places.append(nb::make_tuple(texts.get(place.function), texts.get(place.file),
                                         number_or_none(place.line), number_or_none(place.column)));
        }
        found.append(nb::make_tuple(location.function_start, places));
    }
    return found;
}

nb::list skeletons(HeldDwarf& self, const std::vector<uint64_t>& addresses) {
    nb::list found;
    for (const auto& each : without_gil([&] { return self.reader.skeletons(addresses); })) {
        found.append(
            nb::make_tuple(each.unit, each.id, to_text(each.name), to_text(each.directory)));
    }
    return found;
}

bool attach(HeldDwarf& self, uint32_t unit, const nb::dict& sections) {
    const dwarf::Sections split = hold_sections(self.buffers, sections);
    return without_gil([&] { return self.reader.attach(unit, split); });
}

} // namespace

void bind_dwarf(nb::module_& module) {
    nb::class_<HeldDwarf>(module, "Dwarf")
        .def(nb::init<const nb::dict&, uint64_t, uint64_t, const nb::dict&>())
        .def("skeletons", skeletons)
        .def("attach", attach)
        .def("lookup", lookup)
        .def_prop_ro("fault", [](HeldDwarf& self) { return self.reader.fault(); });
}

} // namespace stackpeek::bindings
