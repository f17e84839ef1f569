// Python bindings for DWARF call frame information (CFI) and the stack unwinder.
#include "bindings/unwinder.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace stackpeek::bindings {
namespace {

// In the order of cfi::End.
constexpr std::array kEndNames{"complete",     "unknown-code", "no-cfi",   "lacks-register",
                               "lacks-memory", "corrupt",      "too-deep", "too-many-signals"};

// A frame table, with the buffers that it points into.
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

using SignalFrameTuple = std::tuple<nb::bytes, uint64_t, std::vector<size_t>, size_t>;
using CloneTuple = std::pair<nb::bytes, uint8_t>;

// Wraps a Python function that returns bytes. The result is empty if `function` is None.
template <typename... Arguments>
std::function<std::string(Arguments...)> to_callback(HeldUnwinder& owner, nb::handle function) {
    if (function.is_none()) {
        return {};
    }
    owner.kept_alive.append(function);
    return [function](Arguments... arguments) {
        const nb::gil_scoped_acquire acquire;
        return std::string(Buffers().hold(function(arguments...)));
    };
}

void make_unwinder(HeldUnwinder* self, uint8_t stack_pointer, uint8_t frame_pointer,
                   bool has_record_on_top, uint64_t address_mask,
                   const std::optional<SignalFrameTuple>& signal_frame,
                   const std::optional<CloneTuple>& clone, bool is_x86_64,
                   const std::vector<nb::bytes>& thread_starts, nb::handle read_memory,
                   nb::handle is_executable) {
    cfi::Abi abi{
        stack_pointer, frame_pointer, has_record_on_top, address_mask, {}, {}, is_x86_64, {}};
    if (signal_frame) {
        const auto& [trampoline, offset, indices, pc_index] = *signal_frame;
        abi.signal_frame = {{trampoline.c_str(), trampoline.size()}, offset, indices, pc_index};
    }
    if (clone) {
        abi.clone = {{clone->first.c_str(), clone->first.size()}, clone->second};
    }
    for (const nb::bytes& code : thread_starts) {
        abi.thread_starts.emplace_back(code.c_str(), code.size());
    }
    std::function<bool(uint64_t)> check;
    if (!is_executable.is_none()) {
        check = [is_executable](uint64_t address) {
            const nb::gil_scoped_acquire acquire;
            return nb::cast<bool>(is_executable(address));
        };
    }
    new (self) HeldUnwinder(std::move(abi), std::move(check));
    self->kept_alive.append(is_executable);
    self->read_memory = to_callback<uint64_t, size_t>(*self, read_memory);
}

void add_code(HeldUnwinder& self, uint64_t start, uint64_t end, uint64_t bias,
              const nb::list& tables, nb::handle read_code, nb::handle fallback_cfi,
              uint64_t entry_point) {
    cfi::CodeRegion region;
    region.range = {start, end};
    region.bias = bias;
    for (const nb::handle table : tables) {
        region.tables.push_back(&nb::cast<HeldFrameTable&>(table).table);
        self.kept_alive.append(table);
    }
    region.is_generated = read_code.is_none();
    region.read_code = to_callback<uint64_t, size_t>(self, read_code);
    if (region.is_generated && self.read_memory) {
        region.read_code = [read = self.read_memory, bias](uint64_t address, size_t size) {
            return read(address + bias, size);
        };
    }
    if (region.is_generated && bias == 0) {
        region.find_jit_table = self.find_jit_table;
    }
    region.fallback_cfi = to_callback<uint64_t, bool>(self, fallback_cfi);
    region.entry_point = entry_point;
    // Callbacks take the GIL under the unwinder's lock, so no caller may wait with the GIL.
    without_gil([&] { self.unwinder.add_code(std::move(region)); });
}

void set_jit_table_finder(HeldUnwinder& self, nb::handle find) {
    self.kept_alive.append(find);
    self.find_jit_table = [&self, find](uint64_t address) -> cfi::FrameTable* {
        const nb::gil_scoped_acquire acquire;
        const nb::object table = find(address);
        if (table.is_none()) {
            return nullptr;
        }
        self.kept_alive.append(table);
        return &nb::cast<HeldFrameTable&>(table).table;
    };
}

std::optional<std::pair<uint64_t, uint64_t>> runtime_function_at(HeldUnwinder& self,
                                                                 uint64_t address) {
    const auto range = without_gil([&] { return self.unwinder.function_at(address); });
    return range ? std::optional(std::pair(range->start, range->end)) : std::nullopt;
}

nb::object unwind(HeldUnwinder& self, uint64_t pc, const nb::dict& known_registers,
                  const std::vector<std::pair<uint64_t, nb::bytes>>& stacks, size_t max_frames,
                  nb::handle read_missing) {
    cfi::Registers registers = to_registers(known_registers);
    cfi::StackMemory memory;
    for (const auto& [address, bytes] : stacks) {
        memory.add(address, {bytes.c_str(), bytes.size()});
    }
    if (!read_missing.is_none()) {
        memory.read_missing = [read_missing](uint64_t address, size_t size) {
            const nb::gil_scoped_acquire acquire;
            return std::string(Buffers().hold(read_missing(address, size)));
        };
    }
    const cfi::Walk walk =
        without_gil([&] { return self.unwinder.unwind(pc, registers, memory, max_frames); });
    const nb::dict final_registers;
    for (size_t number = 0; walk.end == cfi::End::unknown_code && number < cfi::kRegisters;
         ++number) {
        if (const cfi::Word word = registers.get(number)) {
            final_registers[nb::int_(number)] = word.value;
        }
    }
    return to_tuple(walk) + nb::make_tuple(final_registers);
}

} // namespace

cfi::Registers to_registers(const nb::dict& values) {
    cfi::Registers registers;
    for (const auto [number, value] : values) {
        registers.set(nb::cast<uint64_t>(number), cfi::Word::of(nb::cast<uint64_t>(value)));
    }
    return registers;
}

const char* to_name(cfi::End end) {
    return kEndNames.at(static_cast<size_t>(end));
}

nb::tuple to_tuple(const cfi::Walk& walk) {
    nb::list frames;
    for (const cfi::Frame& frame : walk.frames) {
        frames.append(nb::make_tuple(frame.pc, frame.sp, frame.cfa, frame.is_return,
                                     frame.lacks_cfi, frame.is_signal_frame, frame.is_inferred,
                                     frame.precedes_gap));
    }
    return nb::make_tuple(frames, to_name(walk.end), walk.address);
}

void bind_cfi(nb::module_& module) {
    nb::class_<HeldFrameTable>(module, "FrameTable")
        .def(nb::init<nb::handle, uint64_t, nb::handle, uint64_t, bool, uint8_t>())
        .def("function_at", function_at);
    module.attr("MAX_SIGNALS") = cfi::kMaxSignals;
    nb::class_<HeldUnwinder>(module, "Unwinder")
        .def("__init__", make_unwinder, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("signal_frame") = nb::none(), nb::arg("clone") = nb::none(),
             nb::arg("is_x86_64") = false, nb::arg("thread_starts") = nb::tuple(),
             nb::arg("read_memory") = nb::none(), nb::arg("is_executable") = nb::none())
        .def("add_code", add_code, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("read_code") = nb::none(), nb::arg("fallback_cfi") = nb::none(),
             nb::arg("entry_point") = 0)
        .def("set_jit_table_finder", set_jit_table_finder)
        .def_prop_ro("address_mask",
                     [](const HeldUnwinder& self) { return self.unwinder.address_mask(); })
        .def("function_at", runtime_function_at)
        .def("unwind", unwind, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("read_missing") = nb::none());
}

} // namespace stackpeek::bindings
