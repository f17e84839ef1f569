// From addresses to source positions and inlined calls, reading only the units that are asked.
#pragma once

#include "dwarf/functions.hpp"
#include "dwarf/info.hpp"
#include "dwarf/line.hpp"

#include <memory>
#include <string>

namespace stackpeek::dwarf {

// A function and a position inside it. What is unknown is empty or zero.
struct Place {
    Bytes function;
    Bytes file;
    uint32_t line = 0;
    uint32_t column = 0;

    bool operator==(const Place& other) const {
        return line == other.line && column == other.column && function == other.function &&
               file == other.file;
    }
};

struct Location {
    uint64_t function_start = 0;
    std::vector<Place> places; // outermost first; empty if the address is not described
};

// A unit whose entries lie in a .dwo or .dwp file.
struct Skeleton {
    uint32_t unit = 0;
    uint64_t id = 0;
    Bytes name;
    Bytes directory;
};

class Dwarf {
  public:
    // `supplement` is the file that dwz moved entries to, or is empty.
    Dwarf(const Sections& sections, Range code, const Sections& supplement);

    // The skeletons over these addresses that still lack their entries.
    std::vector<Skeleton> skeletons(const std::vector<uint64_t>& addresses);

    // False if the sections hold no unit with the skeleton's id.
    bool attach(uint32_t unit, const Sections& split);

    // The results point into this object.
    std::vector<Location> lookup(const std::vector<uint64_t>& addresses,
                                 const std::vector<bool>& lines_only, unsigned threads);

    // Describes the first damage met so far, or is empty.
    std::string fault();

  private:
    struct Decoded {
        std::unique_ptr<DebugInfo> split_file;
        const Unit* split = nullptr;
        std::optional<LineTable> lines;
        std::optional<FunctionIndex> functions;
        bool damaged = false;
    };
    struct Query {
        uint32_t unit;
        bool wants_function;
        uint64_t address;
        size_t position;
    };

    [[nodiscard]] std::vector<Query> sort_by_unit(const std::vector<uint64_t>& addresses,
                                                  const std::vector<bool>& lines_only) const;
    void answer_unit(const std::vector<Query>& queries, size_t first,
                     std::vector<Location>& locations);
    Decoded& decoded(uint32_t unit);
    void note_fault(const char* fault);

    DebugInfo supplement_;
    DebugInfo file_;
    Intervals<uint32_t> units_by_address_;
    std::vector<std::unique_ptr<Decoded>> decoded_;
    std::mutex lookup_mutex_;
    std::mutex fault_mutex_;
    std::string fault_;
};

} // namespace stackpeek::dwarf
