#include "bindings/unwinder.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

namespace stackpeek::bindings {
namespace {

// In the order of cfi::End.
constexpr std::array kEndNames{"complete",     "unknown-code", "no-cfi",  "lacks-register",
                               "lacks-memory", "corrupt",      "too-deep"};

struct HeldFrameTable {
    HeldFrameTable(nb::handle frames, uint64_t address, nb::handle search_table,
                   uint64_t search_table_address, bool is_eh_frame, uint8_t address_size)
        : table({buffers.hold(frames), address}, {buffers.hold(search_table), search_table_address},
                is_eh_frame, address_size) {}

    Buffers buffers;
    cfi::FrameTable table;
};

std::optional<std::pair<uint64_t, uint64_t>> function_at(HeldFrameTable& self, uint64_t address) {
    const std::optional<cfi::Fde> fde = self.table.find(address);
    return fde ? std::optional(std::pair(fde->range.start, fde->range.end)) : std::nullopt;
}

void add_code(HeldUnwinder& self, uint64_t start, uint64_t end, uint64_t bias,
              const nb::list& tables) {
    std::vector<cfi::FrameTable*> pointers;
    for (const nb::handle table : tables) {
        pointers.push_back(&nb::cast<HeldFrameTable&>(table).table);
        self.tables.append(table);
    }
    self.unwinder.add_code({start, end}, bias, std::move(pointers));
}

nb::tuple unwind(HeldUnwinder& self, uint64_t pc, const nb::dict& known_registers,
                 const std::vector<std::pair<uint64_t, nb::bytes>>& stacks, size_t most_frames) {
    cfi::Registers registers;
    for (const auto [number, value] : known_registers) {
        registers.set(nb::cast<uint64_t>(number), cfi::Word::of(nb::cast<uint64_t>(value)));
    }
    cfi::StackMemory memory;
    for (const auto& [address, bytes] : stacks) {
        memory.add(address, {bytes.c_str(), bytes.size()});
    }
    const cfi::Walk walk =
        without_gil([&] { return self.unwinder.unwind(pc, registers, memory, most_frames); });
    return to_tuple(walk);
}

} // namespace

const char* name_of(cfi::End end) {
    return kEndNames.at(static_cast<size_t>(end));
}

nb::tuple to_tuple(const cfi::Walk& walk) {
    nb::list frames;
    for (const cfi::Frame& frame : walk.frames) {
        frames.append(nb::make_tuple(frame.pc, frame.sp, frame.cfa, frame.is_return,
                                     frame.lacks_cfi, frame.is_signal_frame));
    }
    return nb::make_tuple(frames, name_of(walk.end), walk.address);
}

void bind_cfi(nb::module_& module) {
    nb::class_<HeldFrameTable>(module, "FrameTable")
        .def(nb::init<nb::handle, uint64_t, nb::handle, uint64_t, bool, uint8_t>())
        .def("function_at", function_at);
    nb::class_<HeldUnwinder>(module, "Unwinder")
        .def(nb::init<uint8_t, uint8_t, bool, uint64_t>())
        .def("add_code", add_code)
        .def("unwind", unwind);
}

} // namespace stackpeek::bindings
