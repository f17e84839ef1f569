"""What differs between versions of CPython."""

from typing import NamedTuple


class Layout(NamedTuple):
    """Byte offsets as STRUCTURE_MEMBER, and a few constants. None where a version lacks one.

    scripts/generate_cpython_layouts.py gives the C expression behind each.
    """

    runtime_interpreters: int
    runtime_gil: int | None
    interpreter_next: int
    interpreter_threads: int
    interpreter_modules: int
    interpreter_gil: int | None
    gil_locked: int
    gil_holder: int
    thread_next: int
    thread_ident: int
    thread_native_id: int
    thread_frame: int
    cframe_frame: int | None
    cframe_previous: int | None
    frame_size: int
    frame_previous: int
    frame_code: int
    frame_instruction: int
    frame_owner: int
    frame_is_entry: int | None
    owner_generator: int
    owner_c_stack: int | None
    code_file: int
    code_name: int
    code_qualname: int
    code_first_line: int
    code_line_table: int
    code_first_traceable: int
    code_instructions: int
    object_type: int
    object_length: int
    object_dict: int
    object_values_pointer: int | None
    object_inline_values: int | None
    type_name: int
    type_flags: int
    type_shared_keys: int
    module_dict: int
    bytes_data: int
    int_digits: int
    int_length_shift: int
    str_state: int
    str_ascii_data: int
    str_compact_data: int
    dict_keys: int
    dict_values: int
    keys_log_index_size: int
    keys_kind: int
    keys_count: int
    keys_indices: int
    values_items: int
