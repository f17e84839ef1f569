"""Write src/stackpeek/cpython/tables.py from the headers of the given interpreters.

python scripts/generate_cpython_layouts.py python3.11 python3.12 python3.13
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

OUTPUT = Path(__file__).parent.parent / "src/stackpeek/cpython/tables.py"

PRELUDE = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_moduleobject.h>
#include <internal/pycore_object.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#include <stdio.h>
#define AT(type, member) offsetof(type, member)
"""

# A field of `Layout` as a C expression, or as expressions by the first minor version that they
# hold for. None means that the field does not exist there.
FIELDS = {
    "runtime_interpreters": "AT(_PyRuntimeState, interpreters.head)",
    "runtime_gil": {11: "AT(_PyRuntimeState, ceval.gil)", 12: None},
    "interpreter_next": "AT(PyInterpreterState, next)",
    "interpreter_threads": "AT(PyInterpreterState, threads.head)",
    "interpreter_modules": {
        11: "AT(PyInterpreterState, modules)",
        12: "AT(PyInterpreterState, imports.modules)",
    },
    "interpreter_gil": {12: "AT(PyInterpreterState, ceval.gil)"},
    "gil_locked": "AT(struct _gil_runtime_state, locked)",
    "gil_holder": "AT(struct _gil_runtime_state, last_holder)",
    "thread_next": "AT(PyThreadState, next)",
    "thread_ident": "AT(PyThreadState, thread_id)",
    "thread_native_id": "AT(PyThreadState, native_thread_id)",
    "thread_frame": {11: "AT(PyThreadState, cframe)", 13: "AT(PyThreadState, current_frame)"},
    "cframe_frame": {11: "AT(_PyCFrame, current_frame)", 13: None},
    "cframe_previous": {11: "AT(_PyCFrame, previous)", 12: None},
    "frame_size": "AT(_PyInterpreterFrame, localsplus)",
    "frame_previous": "AT(_PyInterpreterFrame, previous)",
    "frame_code": {
        11: "AT(_PyInterpreterFrame, f_code)",
        13: "AT(_PyInterpreterFrame, f_executable)",
    },
    "frame_instruction": {
        11: "AT(_PyInterpreterFrame, prev_instr)",
        13: "AT(_PyInterpreterFrame, instr_ptr)",
    },
    "frame_owner": "AT(_PyInterpreterFrame, owner)",
    "frame_is_entry": {11: "AT(_PyInterpreterFrame, is_entry)", 12: None},
    "owner_generator": "FRAME_OWNED_BY_GENERATOR",
    "owner_c_stack": {12: "FRAME_OWNED_BY_CSTACK"},
    "code_file": "AT(PyCodeObject, co_filename)",
    "code_name": "AT(PyCodeObject, co_name)",
    "code_qualname": "AT(PyCodeObject, co_qualname)",
    "code_first_line": "AT(PyCodeObject, co_firstlineno)",
    "code_line_table": "AT(PyCodeObject, co_linetable)",
    "code_first_traceable": "AT(PyCodeObject, _co_firsttraceable)",
    "code_instructions": "AT(PyCodeObject, co_code_adaptive)",
    "object_type": "AT(PyObject, ob_type)",
    "object_length": "AT(PyVarObject, ob_size)",
    "object_dict": "-3 * (long)sizeof(void*)",
    "object_values_pointer": {11: "-4 * (long)sizeof(void*)", 12: None},
    "object_inline_values": {13: "sizeof(PyObject)"},
    "type_name": "AT(PyTypeObject, tp_name)",
    "type_flags": "AT(PyTypeObject, tp_flags)",
    "type_shared_keys": "AT(PyHeapTypeObject, ht_cached_keys)",
    "module_dict": "AT(PyModuleObject, md_dict)",
    "bytes_data": "AT(PyBytesObject, ob_sval)",
    "int_digits": {11: "AT(PyLongObject, ob_digit)", 12: "AT(PyLongObject, long_value.ob_digit)"},
    "int_length_shift": {11: "0", 12: "_PyLong_NON_SIZE_BITS"},
    "str_state": "AT(PyASCIIObject, state)",
    "str_ascii_data": "sizeof(PyASCIIObject)",
    "str_compact_data": "sizeof(PyCompactUnicodeObject)",
    "dict_keys": "AT(PyDictObject, ma_keys)",
    "dict_values": "AT(PyDictObject, ma_values)",
    "keys_log_index_size": "AT(PyDictKeysObject, dk_log2_index_bytes)",
    "keys_kind": "AT(PyDictKeysObject, dk_kind)",
    "keys_count": "AT(PyDictKeysObject, dk_nentries)",
    "keys_indices": "AT(PyDictKeysObject, dk_indices)",
    "values_items": "AT(PyDictValues, values)",
}

# Where the target's own _Py_DebugOffsets holds a field, from 3.13 on.
PUBLISHED = {
    "free_threaded": "free_threaded",
    "runtime_interpreters": "runtime_state.interpreters_head",
    "interpreter_next": "interpreter_state.next",
    "interpreter_threads": "interpreter_state.threads_head",
    "interpreter_modules": "interpreter_state.imports_modules",
    "interpreter_gil": "interpreter_state.ceval_gil",
    "thread_next": "thread_state.next",
    "thread_ident": "thread_state.thread_id",
    "thread_native_id": "thread_state.native_thread_id",
    "thread_frame": "thread_state.current_frame",
    "frame_size": "interpreter_frame.localsplus",
    "frame_previous": "interpreter_frame.previous",
    "frame_code": "interpreter_frame.executable",
    "frame_instruction": "interpreter_frame.instr_ptr",
    "frame_owner": "interpreter_frame.owner",
    "code_file": "code_object.filename",
    "code_name": "code_object.name",
    "code_qualname": "code_object.qualname",
    "code_first_line": "code_object.firstlineno",
    "code_line_table": "code_object.linetable",
    "code_instructions": "code_object.co_code_adaptive",
}


def expression(field, minor):
    if isinstance(field, str):
        return field
    return field.get(max((first for first in field if first <= minor), default=None))


def evaluate(expressions, include):
    """The values of C expressions, by name."""
    wanted = {name: text for name, text in expressions.items() if text is not None}
    prints = "".join(f'printf("%ld\\n", (long)({text}));\n' for text in wanted.values())
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/layout"
        subprocess.run(
            ["cc", "-x", "c", "-", f"-I{include}", f"-I{include}/internal", "-o", program],
            input=f"{PRELUDE}\nint main(void) {{\n{prints}}}\n",
            text=True,
            check=True,
        )
        numbers = map(int, subprocess.check_output([program]).split())
    return dict.fromkeys(expressions) | dict(zip(wanted, numbers, strict=True))


def measure(python):
    """An interpreter's minor version, its layout, and where it publishes its own offsets."""
    query = "import json, sys, sysconfig as c; print(json.dumps([sys.version_info[1], c.get_path('include')]))"  # noqa: E501
    minor, include = json.loads(subprocess.check_output([python, "-c", query]))
    layout = evaluate({name: expression(field, minor) for name, field in FIELDS.items()}, include)
    places = {name: f"AT(_Py_DebugOffsets, {member})" for name, member in PUBLISHED.items()}
    return minor, layout, evaluate(places, include) if minor >= 13 else None


def main(pythons):
    layouts, published = [], []
    for minor, layout, places in sorted(map(measure, pythons), key=lambda found: found[0]):
        fields = "".join(f"        {name}={value},\n" for name, value in layout.items())
        layouts.append(f"    (3, {minor}): Layout(\n{fields}    ),\n")
        if places:
            fields = "".join(f'        "{name}": {value},\n' for name, value in places.items())
            published.append(f"    (3, {minor}): {{\n{fields}    }},\n")
    OUTPUT.write_text(
        '"""Written by scripts/generate_cpython_layouts.py from CPython\'s headers."""\n\n'
        "from stackpeek.cpython.layout import Layout\n\n"
        f"LAYOUTS = {{\n{''.join(layouts)}}}\n\n"
        "# Where the target's _Py_DebugOffsets holds its own value of a field.\n"
        f"PUBLISHED = {{\n{''.join(published)}}}\n"
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1:])
