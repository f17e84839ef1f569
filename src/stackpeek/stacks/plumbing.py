"""Telling the frames that only pass a call on from those that say what a thread does."""

import re

# How every thread begins.
_STARTUP = re.compile(
    r"_start|_*libc_start_(call_)?main.*|libc_start_main_stage2|start_thread|_*(GI_+)?clone3?"
    r"|execute_native_thread_routine|std::thread::_State_impl<.*"
)

# CPython's ways from one call to the next, and into the main module.
_INTERPRETER = re.compile(
    r"_?PyEval_(Eval|Vector|Call).*|_?PyObject_(_?Fast|_?Vector)?[cC]all.*|_PyObject_MakeTpCall"
    r"|.*[vV]ectorcall.*|_?(Py)?[cC][fF]unction_.*|(do_call_core|trace_call_function|object_vacall"
    r"|callmethod|call_method|call_unbound.*|type_call|partial_call|wrapper(descr)?_(raw_)?call"
    r"|_PyObject_(Call|Fast).*|slot_.*|wrap_.*|gen_.*|_gen_.*|PyIter_(Send|Next)|context_run"
    r"|builtin_(exec|eval|next|__build_class__|__import__)(_impl)?|task_(step|wakeup).*"
    r"|TaskStepMethWrapper_call|(_?PyImport_|import_).*|_?pyrun_.*|_?PyRun_.*|run_(mod|eval_code_obj)"
    r"|pymain_.*|Py_(Run|Bytes)?Main|main|thread_run|t_bootstrap|pythread_wrapper)"
)


def is_plumbing(name: str | None, in_interpreter: bool) -> bool:
    if name is None:
        return False
    name = name.partition(".")[0]  # compilers add .cold, .isra.0 and .lto_priv.0
    return bool(_STARTUP.fullmatch(name) or (in_interpreter and _INTERPRETER.fullmatch(name)))
