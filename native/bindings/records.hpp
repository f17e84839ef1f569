// Building the named tuples of stackpeek.model, of which a batch needs hundreds of thousands.
#pragma once

#include "bindings/convert.hpp"

namespace stackpeek::bindings {

class RecordType {
  public:
    explicit RecordType(nb::type_object type) : type_(std::move(type)) {
        if (PyType_IsSubtype(raw(), &PyTuple_Type) == 0) {
            throw nb::type_error("a record must be a tuple");
        }
    }

    // Takes every field, none of which may lead back to the record.
    template <typename... Fields> [[nodiscard]] nb::object make(Fields... fields) const {
        PyObject* record = raw()->tp_alloc(raw(), sizeof...(fields));
        if (record == nullptr) {
            throw nb::python_error();
        }
        // The collector gives up on plain tuples of atoms, but would visit a subclass for ever.
        PyObject_GC_UnTrack(record);
        Py_ssize_t position = 0;
        (PyTuple_SET_ITEM(record, position++, fields.release().ptr()), ...);
        return nb::steal(record);
    }

  private:
    [[nodiscard]] PyTypeObject* raw() const { return reinterpret_cast<PyTypeObject*>(type_.ptr()); }

    nb::type_object type_;
};

} // namespace stackpeek::bindings
