// Python bindings for the profiler: taking samples, unwinding them and counting them by stack.
#include "bindings/unwinder.hpp"
#include "btf.hpp"
#include "process/ring.hpp"
#include "profile/ticks.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace stackpeek::bindings {
namespace {

using Words = std::vector<uint64_t>;

// An aggregator, with the Python objects that it points into.
struct HeldAggregator {
    HeldAggregator(std::vector<size_t> indices, size_t pc, size_t stack_pointer, bool by_thread,
                   bool only_with_gil, bool keep_timeline)
        : registers{std::move(indices), pc, stack_pointer},
          aggregator({by_thread, only_with_gil, keep_timeline}) {}

    profile::RegisterIndices registers;
    profile::SampleAggregator aggregator;
    profile::ThreadReader reader{aggregator, registers};
    nb::dict unwinders; // by PID, to keep them alive
    nb::list messages;
    profile::GoMessages go_messages;
};

profile::Thread to_thread(nb::handle tuple) {
    Buffers buffers;
    return {&nb::cast<const process::Copier&>(tuple[0]),
            nb::cast<uint32_t>(tuple[1]),
            nb::cast<uint32_t>(tuple[2]),
            nb::cast<uint64_t>(tuple[3]),
            nb::cast<uint64_t>(tuple[4]),
            Cursor(buffers.hold(tuple[5])).read<profile::PythonOffsets>(),
            nb::cast<uint64_t>(tuple[6]),
            nb::cast<bool>(tuple[7])};
}

void make_rules(profile::StopRules* self, std::array<size_t, 3> layout, Words syscalls_to_restart,
                const std::vector<std::array<uint64_t, 4>>& transfer_syscalls, double timeout) {
    std::vector<profile::Transfer> transfers;
    transfers.reserve(transfer_syscalls.size());
    for (const auto& [number, form, argument, length] : transfer_syscalls) {
        transfers.push_back({number, static_cast<profile::Transfer::Form>(form), argument, length});
    }
    new (self) profile::StopRules{{layout[0], layout[1], layout[2]},
                                  std::move(syscalls_to_restart),
                                  std::move(transfers),
                                  std::chrono::duration<double>(timeout)};
}

void set_program(HeldAggregator& self, uint32_t pid, uint32_t id, nb::handle unwinder,
                 uint64_t cframe_previous) {
    cfi::Unwinder* pointer =
        unwinder.is_none() ? nullptr : &nb::cast<HeldUnwinder&>(unwinder).unwinder;
    self.aggregator.programs[pid] = {id, pointer, cframe_previous};
    self.unwinders[nb::int_(pid)] = unwinder;
}

void set_go_offsets(HeldAggregator& self, uint32_t pid, const nb::bytes& packed) {
    if (packed.size() == 0) {
        self.aggregator.go_offsets.erase(pid);
    } else {
        self.aggregator.go_offsets[pid] =
            Cursor(Bytes(packed.c_str(), packed.size())).read<profile::GoOffsets>();
    }
}

void forget(HeldAggregator& self, uint32_t pid) {
    if (self.aggregator.programs.erase(pid) != 0) {
        nb::del(self.unwinders[nb::int_(pid)]);
    }
}

uint32_t drain(HeldAggregator& self, nb::handle consumer, nb::handle producer, uint64_t until) {
    Buffers buffers;
    uint32_t unknown_pid = 0;
    const auto take = [&](Bytes record) {
        Cursor header(record);
        const uint32_t kind = header.u32();
        const uint32_t pid = header.u32();
        if (header.u64() > until) {
            return false;
        }
        const auto program = self.aggregator.programs.find(pid);
        if (program == self.aggregator.programs.end()) {
            unknown_pid = pid;
            return false;
        }
        if (kind == profile::GoMessages::kKind) {
            self.go_messages.add(record);
            return true;
        }
        if (kind != 0) {
            self.messages.append(
                nb::make_tuple(program->second.id, nb::bytes(record.data(), record.size())));
            return true;
        }
        profile::Sample sample = profile::parse_sample(record, self.registers);
        self.go_messages.complete(sample);
        if (const auto stack = self.aggregator.identify(sample, program->second)) {
            self.aggregator.count({sample.time, pid, sample.tid, sample.cpu, *stack, 1});
        }
        return true;
    };
    process::drain_bpf_ring(buffers.hold(consumer), buffers.hold(producer), take);
    return unknown_pid;
}

nb::tuple to_tuple(const profile::Outcome& outcome) {
    return nb::make_tuple(outcome.stack, outcome.owns_state, outcome.error, to_name(outcome.end),
                          outcome.transfer);
}

void copy_unstopped(HeldAggregator& self, const nb::tuple& target, std::optional<uint64_t> pc,
                    const nb::dict& registers, uint64_t stack_pointer) {
    const profile::Thread thread = to_thread(target);
    profile::Sample sample;
    sample.pc = pc;
    sample.registers = to_registers(registers);
    const nb::gil_scoped_release release;
    self.reader.copy_unstopped(thread, std::move(sample), stack_pointer);
}

nb::tuple identify_copy(HeldAggregator& self, const Words& kernel) {
    return to_tuple(without_gil([&] { return self.reader.identify(kernel); }));
}

nb::tuple read_unstopped(HeldAggregator& self, const nb::tuple& target, std::optional<uint64_t> pc,
                         const nb::dict& registers, uint64_t stack_pointer, const Words& kernel) {
    copy_unstopped(self, target, pc, registers, stack_pointer);
    return identify_copy(self, kernel);
}

nb::tuple read_stopped(HeldAggregator& self, const nb::tuple& target,
                       const profile::StopRules& rules, const Words& kernel) {
    const profile::Thread thread = to_thread(target);
    return to_tuple(without_gil([&] {
        self.reader.copy_stopped(thread, rules);
        return self.reader.identify(kernel);
    }));
}

std::optional<nb::bytes> take_maps(HeldAggregator& self) {
    const auto text = std::exchange(self.reader.new_maps, std::nullopt);
    return text ? std::optional(nb::bytes(text->data(), text->size())) : std::nullopt;
}

nb::list take_messages(HeldAggregator& self) {
    for (const auto& [program, message] : std::exchange(self.reader.messages, {})) {
        self.messages.append(nb::make_tuple(program, nb::bytes(message.data(), message.size())));
    }
    return std::exchange(self.messages, {});
}

nb::tuple sample_busy(HeldAggregator& self, const std::vector<std::pair<nb::tuple, int>>& targets,
                      const profile::StopRules& rules,
                      const std::tuple<uint64_t, std::vector<double>, double>& ticks,
                      const std::pair<int, std::string>& fork_check,
                      const Words& ignored_syscalls) {
    std::vector<profile::BusyThread> threads;
    threads.reserve(targets.size());
    for (const auto& [thread, file] : targets) {
        threads.push_back({to_thread(thread), file});
    }
    const profile::Ticks times{std::get<0>(ticks), std::get<1>(ticks), std::get<2>(ticks)};
    const profile::Observations result = without_gil([&] {
        return profile::sample_busy(self.reader, threads, times,
                                    {fork_check.first, fork_check.second}, ignored_syscalls, rules);
    });
    nb::list observations;
    for (const auto& [thread, tick, time, outcome] : result.items) {
        observations.append(nb::make_tuple(thread, tick, time,
                                           outcome ? nb::object(to_tuple(*outcome)) : nb::none()));
    }
    return nb::make_tuple(result.last_finished_tick, observations);
}

nb::list take_prefixes(HeldAggregator& self) {
    nb::list prefixes;
    for (const profile::StackPrefix& prefix : std::exchange(self.aggregator.prefixes, {})) {
        nb::list cframes;
        for (const auto& [address, bytes] : prefix.cframes) {
            cframes.append(nb::make_tuple(address, nb::bytes(bytes.data(), bytes.size())));
        }
        prefixes.append(nb::make_tuple(prefix.program, prefix.tid, to_text(prefix.thread_name),
                                       bindings::to_tuple(prefix.walk), prefix.python,
                                       prefix.is_python_complete, cframes));
    }
    return prefixes;
}

nb::list take_stacks(HeldAggregator& self) {
    nb::list stacks;
    std::unordered_map<uint64_t, nb::object> shared; // most frames are in many stacks
    for (const auto& [prefix, leaf_frames, kernel] : std::exchange(self.aggregator.stacks, {})) {
        nb::list frames;
        for (const profile::LeafFrame& frame : leaf_frames) {
            nb::object& object = shared[profile::encode_frame(frame)];
            if (!object.is_valid()) {
                object = nb::cast(frame);
            }
            frames.append(object);
        }
        stacks.append(nb::make_tuple(prefix, frames, kernel));
    }
    return stacks;
}

nb::list take_timeline(HeldAggregator& self) {
    nb::list samples;
    for (const auto& [time, pid, tid, cpu, stack, weight] :
         std::exchange(self.aggregator.timeline, {})) {
        samples.append(nb::make_tuple(time, pid, tid, cpu, stack, weight));
    }
    return samples;
}

} // namespace

void bind_profile(nb::module_& module) {
    module.def("index_btf", [](nb::handle types) {
        Buffers buffers;
        const BtfIndex index = index_btf(buffers.hold(types));
        return nb::make_tuple(nb::bytes(index.starts.data(), 4 * index.starts.size()),
                              index.struct_starts, index.struct_names);
    });
    nb::class_<profile::StopRules>(module, "StopRules").def("__init__", make_rules);
    nb::class_<HeldAggregator>(module, "SampleAggregator")
        .def(nb::init<std::vector<size_t>, size_t, size_t, bool, bool, bool>())
        .def("set_program", set_program, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
        .def("set_go_offsets", set_go_offsets)
        .def("forget", forget)
        .def("drain", drain)
        .def("read_unstopped", read_unstopped, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg())
        .def("copy_unstopped", copy_unstopped, nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
        .def("identify_copy", identify_copy)
        .def("take_maps", take_maps)
        .def("read_stopped", read_stopped)
        .def("sample_busy", sample_busy)
        .def("count",
             [](HeldAggregator& self, uint64_t time, uint32_t pid, uint32_t tid, uint32_t stack,
                uint64_t weight) { self.aggregator.count({time, pid, tid, 0, stack, weight}); })
        .def("counts", [](const HeldAggregator& self) { return self.aggregator.counts; })
        .def("sample_count",
             [](const HeldAggregator& self) { return self.aggregator.sample_count; })
        .def("footprint", [](const HeldAggregator& self) { return self.aggregator.footprint; })
        .def("move_samples",
             [](HeldAggregator& self, HeldAggregator& to) {
                 self.aggregator.move_samples(to.aggregator);
                 self.reader.forget_codes();
             })
        .def("take_messages", take_messages)
        .def("take_locations",
             [](HeldAggregator& self) { return std::exchange(self.aggregator.locations, {}); })
        .def("take_prefixes", take_prefixes)
        .def("take_stacks", take_stacks)
        .def("take_timeline", take_timeline);
}

} // namespace stackpeek::bindings
