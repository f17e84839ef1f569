// The unwinder as Python holds it, for the bindings that walk stacks.
#pragma once

#include "bindings/convert.hpp"
#include "cfi/unwinder.hpp"

namespace stackpeek::bindings {

struct HeldUnwinder {
    HeldUnwinder(uint8_t stack_pointer, uint8_t frame_pointer, bool has_record_on_top,
                 uint64_t address_mask)
        : unwinder({stack_pointer, frame_pointer, has_record_on_top, address_mask}) {}

    nb::list tables;
    cfi::Unwinder unwinder;
};

const char* name_of(cfi::End end);
nb::tuple to_tuple(const cfi::Walk& walk);

} // namespace stackpeek::bindings
