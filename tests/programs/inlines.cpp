// Templates, lambdas, namespaces and exceptions, for comparisons with llvm-symbolizer.
#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace shapes {
template <typename T> struct Box {
    T side;
    T area() const {
        if (side < 0) throw std::range_error("negative");
        return side * side;
    }
};

__attribute__((noinline)) long largest(std::vector<Box<long>>& boxes) {
    auto smaller = [](const auto& a, const auto& b) __attribute__((noinline)) {
        return a.area() < b.area();
    };
    return std::max_element(boxes.begin(), boxes.end(), smaller)->area();
}
}  // namespace shapes

int main(int count, char**) {
    std::vector<shapes::Box<long>> boxes;
    for (long side = 0; side < count; ++side) boxes.push_back({side});
    std::printf("%ld\n", shapes::largest(boxes));
}
