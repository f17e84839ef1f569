"""What the ptrace sampler learns about a process by rereading its memory map."""

from stackpeek.profile.ptrace.polling import PolledProcess
from tests.rigs.targets import load
from tests.rigs.toolchain import build_blocker


def test_code_is_reloaded_for_a_new_library_but_not_for_new_data(repl, directory):
    repl.ask("__import__('mmap')")
    polled = PolledProcess(repl.pid)
    code, copier = polled.code, polled.copier
    repl.ask("len(data := __import__('mmap').mmap(-1, 1 << 20))")
    polled.poll()
    assert polled.code is code
    assert polled.copier is not copier  # the new memory may be a thread's stack
    address = load(repl, build_blocker(directory / "new.so"))
    polled.poll()
    assert any(mapping.start <= address < mapping.end for mapping in polled.code.mappings)


def test_the_main_stack_ends_where_the_c_library_says_that_it_began(repl):
    def pointer(name):
        return int(repl.ask(f"ctypes.c_void_p.in_dll(ctypes.CDLL(None), {name!r}).value"))

    top = PolledProcess(repl.pid).stack_top
    assert pointer("__libc_stack_end") <= top < pointer("__libc_stack_end") + 64
