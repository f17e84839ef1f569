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
        nb::object record;
        if (Py_Version < kFirstWithCachedHash) {
            record = checked(PyType_GenericAlloc(raw(), sizeof...(fields)));
            Py_ssize_t position = 0;
            (PyTuple_SetItem(record.ptr(), position++, fields.release().ptr()), ...);
        } else {
            const auto create = reinterpret_cast<newfunc>(PyType_GetSlot(&PyTuple_Type, Py_tp_new));
            record =
                checked(create(raw(), nb::make_tuple(nb::make_tuple(fields...)).ptr(), nullptr));
        }
        // The collector gives up on plain tuples of atoms, but would visit a subclass for ever.
        PyObject_GC_UnTrack(record.ptr());
        return record;
    }

  private:
    // From there on, a tuple that is only zeroed would have 0 for its hash.
    static constexpr unsigned long kFirstWithCachedHash = 0x030E0000;

    static nb::object checked(PyObject* made) {
        if (made == nullptr) {
            throw nb::python_error();
        }
        return nb::steal(made);
    }

    [[nodiscard]] PyTypeObject* raw() const { return reinterpret_cast<PyTypeObject*>(type_.ptr()); }

    nb::type_object type_;
};

} // namespace stackpeek::bindings
