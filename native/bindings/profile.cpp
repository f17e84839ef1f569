#include "bindings/unwinder.hpp"
#include "btf.hpp"
#include "process/ring.hpp"
#include "process/stop.hpp"
#include "profile/tally.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

namespace stackpeek::bindings {
namespace {

using Words = std::vector<uint64_t>;
constexpr uint64_t kStackLimit = 1U << 17U;

struct HeldTally {
    HeldTally(std::vector<size_t> places, size_t pc, size_t stack_pointer, bool by_thread,
              bool only_with_gil, bool keeps_moments)
        : registers{std::move(places), pc, stack_pointer},
          tally({by_thread, only_with_gil, keeps_moments}) {}

    profile::RegisterPlaces registers;
    profile::Tally tally;
    nb::dict unwinders;
    nb::list messages;
};

// A thread to be read from its process's memory: `_Thread` in _core.pyi.
struct Thread {
    explicit Thread(const nb::tuple& tuple)
        : copier(&nb::cast<const process::Copier&>(tuple[0])), state(nb::cast<uint64_t>(tuple[3])),
          ident(nb::cast<uint64_t>(tuple[4])) {
        sample.pid = nb::cast<uint32_t>(tuple[1]);
        sample.tid = nb::cast<uint32_t>(tuple[2]);
        Buffers buffers;
        offsets = Cursor(buffers.hold(tuple[5])).read<profile::PythonOffsets>();
    }

    // False if the state has changed hands.
    bool read(uint64_t stack_pointer) {
        if (stack_pointer != 0) {
            stack = copier->copy_stack(stack_pointer, kStackLimit);
            sample.stack_address = stack.address;
            sample.stack = stack.bytes;
        }
        return state == 0 || profile::read_python(copier->memory(), offsets, state, ident, sample);
    }

    const process::Copier* copier;
    uint64_t state;
    uint64_t ident;
    profile::PythonOffsets offsets{};
    profile::Sample sample;
    process::Piece stack{};
    Words words;
};

void set_program(HeldTally& self, uint32_t pid, uint32_t number, nb::handle unwinder,
                 uint64_t cframe_link) {
    cfi::Unwinder* pointer =
        unwinder.is_none() ? nullptr : &nb::cast<HeldUnwinder&>(unwinder).unwinder;
    self.tally.programs[pid] = {number, pointer, cframe_link};
    self.unwinders[nb::int_(pid)] = unwinder;
}

void forget(HeldTally& self, uint32_t pid) {
    if (self.tally.programs.erase(pid) != 0) {
        nb::del(self.unwinders[nb::int_(pid)]);
    }
}

uint32_t drain(HeldTally& self, nb::handle consumer, nb::handle producer, uint64_t until) {
    Buffers buffers;
    uint32_t stranger = 0;
    const auto take = [&](Bytes record) {
        Cursor header(record);
        const bool is_sample = header.u32() == 0;
        const uint32_t pid = header.u32();
        if (header.u64() > until) {
            return false;
        }
        const auto program = self.tally.programs.find(pid);
        if (program == self.tally.programs.end()) {
            stranger = pid;
            return false;
        }
        if (!is_sample) {
            self.messages.append(
                nb::make_tuple(program->second.number, nb::bytes(record.data(), record.size())));
            return true;
        }
        const profile::Sample sample = profile::parse_sample(record, self.registers);
        if (const auto stack = self.tally.identify(sample, program->second)) {
            self.tally.count({sample.time, pid, sample.tid, sample.cpu, *stack, 1});
        }
        return true;
    };
    process::drain_bpf_ring(buffers.hold(consumer), buffers.hold(producer), take);
    return stranger;
}

nb::tuple outcome(HeldTally& self, const Thread& thread, bool is_own, int error) {
    const auto stack =
        error == 0 && is_own
            ? self.tally.identify(thread.sample, self.tally.programs.at(thread.sample.pid))
            : std::nullopt;
    return nb::make_tuple(stack, is_own, error, name_of(self.tally.last_end), thread.words);
}

nb::tuple read_unstopped(HeldTally& self, const nb::tuple& which, std::optional<uint64_t> pc,
                         const nb::dict& registers, uint64_t stack_pointer, Words kernel) {
    Thread thread(which);
    thread.sample.pc = pc;
    thread.sample.kernel = std::move(kernel);
    for (const auto [number, value] : registers) {
        thread.sample.registers.set(nb::cast<uint64_t>(number),
                                    cfi::Word::of(nb::cast<uint64_t>(value)));
    }
    return outcome(self, thread, without_gil([&] { return thread.read(stack_pointer); }), 0);
}

nb::tuple read_stopped(HeldTally& self, const nb::tuple& which, std::array<size_t, 3> layout,
                       const Words& calls_to_restart, double patience, Words kernel) {
    Thread thread(which);
    thread.sample.kernel = std::move(kernel);
    bool is_own = true;
    const auto visit = [&](size_t /*index*/, const Words& words) {
        thread.words = words;
        self.registers.fill(thread.sample, words);
        is_own = thread.read(words.at(self.registers.stack_pointer));
    };
    const auto stop = [&] {
        return process::while_stopped_here({static_cast<int>(thread.sample.tid)},
                                           {layout[0], layout[1], layout[2]}, calls_to_restart,
                                           std::chrono::duration<double>(patience), visit);
    };
    const int error = without_gil(stop).front();
    return outcome(self, thread, is_own, error);
}

nb::tuple to_tuple(const profile::Stack& stack) {
    nb::list cframes;
    for (const auto& [address, bytes] : stack.cframes) {
        cframes.append(nb::make_tuple(address, nb::bytes(bytes.data(), bytes.size())));
    }
    return nb::make_tuple(stack.program, stack.tid, to_text(stack.name),
                          bindings::to_tuple(stack.walk), stack.python, stack.is_python_whole,
                          cframes, stack.kernel);
}

nb::list take_stacks(HeldTally& self) {
    nb::list stacks;
    for (const profile::Stack& stack : std::exchange(self.tally.stacks, {})) {
        stacks.append(to_tuple(stack));
    }
    return stacks;
}

nb::list take_moments(HeldTally& self) {
    nb::list moments;
    for (const auto& [time, pid, tid, cpu, stack, weight] : std::exchange(self.tally.moments, {})) {
        moments.append(nb::make_tuple(time, pid, tid, cpu, stack, weight));
    }
    return moments;
}

} // namespace

void bind_profile(nb::module_& module) {
    module.def("index_btf", [](nb::handle types) {
        Buffers buffers;
        const std::vector<uint32_t> starts = index_btf(buffers.hold(types));
        return nb::bytes(starts.data(), 4 * starts.size());
    });
    nb::class_<HeldTally>(module, "Tally")
        .def(nb::init<std::vector<size_t>, size_t, size_t, bool, bool, bool>())
        .def("set_program", set_program, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
        .def("forget", forget)
        .def("drain", drain)
        .def("read_unstopped", read_unstopped, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg())
        .def("read_stopped", read_stopped)
        .def("count", [](HeldTally& self, uint64_t time, uint32_t pid, uint32_t tid, uint32_t stack,
                         uint64_t weight) { self.tally.count({time, pid, tid, 0, stack, weight}); })
        .def("counts", [](const HeldTally& self) { return self.tally.counts; })
        .def("take_messages", [](HeldTally& self) { return std::exchange(self.messages, {}); })
        .def("take_places", [](HeldTally& self) { return std::exchange(self.tally.places, {}); })
        .def("take_stacks", take_stacks)
        .def("take_moments", take_moments);
}

} // namespace stackpeek::bindings
