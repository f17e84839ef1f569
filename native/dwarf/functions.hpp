// The subprogram and inlined-subroutine entries of one unit.
#pragma once

#include "dwarf/info.hpp"
#include "dwarf/line.hpp"

#include <unordered_map>

namespace stackpeek::dwarf {

// A function's body, or the body of a call that was inlined into it.
struct Body {
    Bytes name;
    Position call_site; // in the enclosing body
};

class FunctionIndex {
  public:
    explicit FunctionIndex(const Unit& unit);

    // Appends to `bodies` those around `address`, innermost first. Returns
    // where the function's piece of code that holds the address starts.
    uint64_t find(uint64_t address, std::vector<Body>& bodies);

  private:
    struct Node {
        uint64_t offset;
        uint32_t parent;
        Position call_site;
        std::optional<Bytes> name;
    };
    struct Piece {
        Range range;
        uint32_t node;
    };
    // Node 0 is the function. Pieces stand in the order of their entries, so the last one that
    // holds an address is the innermost.
    struct Tree {
        std::vector<Node> nodes;
        std::vector<Piece> pieces;
    };

    void index(bool thorough);
    [[nodiscard]] Tree read_tree(uint64_t offset) const;
    bool jump_to(Cursor& cursor, Value sibling) const;

    const Unit& unit_;
    bool thorough_ = false;
    Intervals<uint64_t> functions_;
    std::unordered_map<uint64_t, Tree> trees_;
};

} // namespace stackpeek::dwarf
