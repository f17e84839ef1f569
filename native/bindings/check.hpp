// A test that Python can call, and that the core can run without going through Python.
#pragma once

#include <functional>

namespace stackpeek::bindings {

struct Check {
    std::function<bool()> holds;
};

} // namespace stackpeek::bindings
