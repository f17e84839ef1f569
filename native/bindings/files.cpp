#include "bindings/convert.hpp"
#include "mapped_file.hpp"

#include <array>

namespace stackpeek::bindings {
namespace {

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const Bytes bytes = nb::inst_ptr<MappedFile>(self)->bytes();
    return PyBuffer_FillInfo(view, self, const_cast<char*>(bytes.begin()),
                             static_cast<Py_ssize_t>(bytes.size()), 1, flags);
}

} // namespace

void bind_files(nb::module_& module) {
    static const std::array<PyType_Slot, 2> slots{
        {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}}};
    nb::class_<MappedFile>(module, "MappedFile", nb::type_slots(slots.data()),
                           nb::is_weak_referenceable())
        .def(nb::init<int, uint64_t>())
        .def_prop_ro("damaged", &MappedFile::damaged);
}

} // namespace stackpeek::bindings
