#include "dwarf/dwarf.hpp"

#include "dwarf/aranges.hpp"
#include "parallel.hpp"

#include <tuple>

namespace stackpeek::dwarf {
namespace {

Location locate(LineTable& lines, FunctionIndex* functions, uint64_t address,
                std::vector<Body>& bodies) {
    Location location;
    bodies.clear();
    if (functions != nullptr) {
        location.function_start = functions->find(address, bodies);
    }
    std::optional<Position> position = lines.find(address);
    if (bodies.empty() && position) {
        bodies.emplace_back(); // assembly has lines, but often no function
    }
    location.places.resize(bodies.size());
    auto place = location.places.rbegin();
    for (const Body& body : bodies) {
        place->function = body.name;
        if (position) {
            place->file = lines.path(position->file);
            place->line = position->line;
            place->column = position->column;
        }
        position = body.call_site;
        ++place;
    }
    return location;
}

} // namespace

Dwarf::Dwarf(const Sections& sections, Range code)
    : file_(sections, code, nullptr), decoded_(file_.units().size()) {
    const char* fault = file_.fault();
    units_by_address_ = index_units(file_, fault);
    if (fault != nullptr) {
        note_fault(fault);
    }
}

std::vector<Dwarf::Query> Dwarf::sort_by_unit(const std::vector<uint64_t>& addresses,
                                              const std::vector<bool>& lines_only) const {
    std::vector<Query> queries;
    queries.reserve(addresses.size());
    for (size_t position = 0; position < addresses.size(); ++position) {
        // Every unit that compiled an inline function may claim the one copy that the linker
        // kept. That copy is the first unit's.
        uint32_t first = UINT32_MAX;
        units_by_address_.find(addresses[position], [&](const auto& item) {
            first = std::min(first, item.value);
            return false;
        });
        if (first != UINT32_MAX) {
            const bool wants_function = position >= lines_only.size() || !lines_only[position];
            queries.push_back({first, wants_function, addresses[position], position});
        }
    }
    std::sort(queries.begin(), queries.end(), [](const Query& a, const Query& b) {
        return std::tie(a.unit, a.address) < std::tie(b.unit, b.address);
    });
    return queries;
}

void Dwarf::answer_unit(const std::vector<Query>& queries, size_t first,
                        std::vector<Location>& locations) {
    const uint32_t number = queries[first].unit;
    const Unit& unit = file_.units()[number];
    if (!decoded_[number]) {
        decoded_[number] = std::make_unique<Decoded>();
    }
    Decoded& decoded = *decoded_[number];
    std::vector<Body> bodies;
    for (size_t i = first; i < queries.size() && queries[i].unit == number && !decoded.damaged;
         ++i) {
        try {
            LineTable& lines = decoded.lines ? *decoded.lines : decoded.lines.emplace(unit);
            FunctionIndex& functions =
                decoded.functions ? *decoded.functions : decoded.functions.emplace(unit);
            const Query& query = queries[i];
            locations[query.position] =
                locate(lines, query.wants_function ? &functions : nullptr, query.address, bodies);
        } catch (const Corrupt& error) {
            decoded.damaged = true;
            note_fault(error.what());
        }
    }
}

std::vector<Location> Dwarf::lookup(const std::vector<uint64_t>& addresses,
                                    const std::vector<bool>& lines_only, unsigned threads) {
    const std::scoped_lock lock(lookup_mutex_);
    const std::vector<Query> queries = sort_by_unit(addresses, lines_only);
    std::vector<size_t> firsts;
    for (size_t i = 0; i < queries.size(); ++i) {
        if (i == 0 || queries[i].unit != queries[i - 1].unit) {
            firsts.push_back(i);
        }
    }
    std::vector<Location> locations(addresses.size());
    for_each_in_parallel(firsts.size(), threads,
                         [&](size_t job) { answer_unit(queries, firsts[job], locations); });
    return locations;
}

void Dwarf::note_fault(const char* fault) {
    const std::scoped_lock lock(fault_mutex_);
    if (fault_.empty()) {
        fault_ = fault;
    }
}

std::string Dwarf::fault() {
    const std::scoped_lock lock(fault_mutex_);
    return fault_;
}

} // namespace stackpeek::dwarf
