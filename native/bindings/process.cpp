#include "bindings/convert.hpp"
#include "process/stop.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace stackpeek::bindings {
namespace {

using Words = std::vector<uint64_t>;
using ChainTuple = std::tuple<uint64_t, Words, uint64_t, uint64_t>;
using PlanTuple = std::tuple<std::vector<ChainTuple>, Words, uint64_t, uint64_t>;

process::Plan to_plan(const PlanTuple& tuple) {
    const auto& [chains, other_stacks, stack_limit, record_limit] = tuple;
    process::Plan plan{{}, other_stacks, stack_limit, record_limit};
    for (const auto& [origin, hops, next, record_size] : chains) {
        plan.chains.push_back({origin, hops, next, record_size});
    }
    return plan;
}

nb::list to_list(const std::vector<process::Piece>& pieces) {
    nb::list list;
    for (const auto& [address, bytes] : pieces) {
        list.append(nb::make_tuple(address, nb::bytes(bytes.data(), bytes.size())));
    }
    return list;
}

nb::tuple to_tuple(const process::Copy& copy) {
    nb::list chains;
    for (const process::Records& chain : copy.chains) {
        chains.append(nb::make_tuple(to_list(chain.records), chain.complete));
    }
    return nb::make_tuple(to_list(copy.stacks), chains);
}

nb::tuple copy(const process::Copier& self, uint64_t stack_pointer, const PlanTuple& plan) {
    return to_tuple(without_gil([&] { return self.copy(stack_pointer, to_plan(plan)); }));
}

nb::list stop_and_copy(const process::Copier& self,
                       const std::vector<std::pair<int, PlanTuple>>& threads,
                       std::array<size_t, 3> layout, const Words& calls_to_restart,
                       double patience) {
    std::vector<process::StopRequest> requests;
    requests.reserve(threads.size());
    for (const auto& [tid, plan] : threads) {
        requests.push_back({tid, to_plan(plan)});
    }
    const auto stop = [&] {
        return process::stop_and_copy(self, requests, {layout[0], layout[1], layout[2]},
                                      calls_to_restart, std::chrono::duration<double>(patience));
    };
    nb::list results;
    for (const process::Stopped& stopped : without_gil(stop)) {
        results.append(nb::make_tuple(stopped.error, stopped.registers, to_tuple(stopped.copy)));
    }
    return results;
}

} // namespace

void bind_process(nb::module_& module) {
    nb::class_<process::Copier>(module, "Copier")
        .def(nb::init<int, Words>())
        .def("copy", copy)
        .def("stop_and_copy", stop_and_copy);
}

} // namespace stackpeek::bindings
