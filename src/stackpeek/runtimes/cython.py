"""Give the native frames of Cython modules the names and lines that they have in their .pyx files.

Cython translates a .pyx file into C. The name of each C function encodes the module, class and
function that it came from, and comments in the C file give the .pyx line of each statement. Without
that C file, a frame keeps its line in it, since nothing else records the .pyx lines. In a
stripped module, names come from the strings that its functions put into tracebacks.
"""

import posixpath
import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from stackpeek import _core
from stackpeek.model.process import Frame
from stackpeek.objects.sources import SourceFiles

# A fused function has a number for each type. A C++ name may have a return type and parameters.
_C_NAME = (
    r"(?:.* \**)?(?P<whole>(?:__pyx_fuse_[\d_]+?)?"
    r"__pyx_(?P<kind>pw|pf|f|gb|lambda_funcdef|pymod_exec)_(?P<rest>\w+))(?P<suffix>\.[\w.]+)?"
    r"(?:\(.*)?"
)
_MARKER = rb'/\* "([^"\n]+)":(\d+)\r?\n'
# The first line of a function. That of a generator's body has its brace on the next line.
_DEFINITION = rb"\n[A-Za-z_][^\n;]*+(?:(?<=\) \{)|(?=\n\{))"
_WRAPPERS = (("pw", "pf"), ("pw", "f"), ("pf", "f"))  # the kinds of a wrapper and of its callee
# The functions of Cython's runtime that only pass a call on.
_FORWARDERS = (
    "__Pyx_PyObject_Call", "__Pyx__PyObject_Call", "__Pyx_PyObject_FastCall",
    "__Pyx_PyObject_Vectorcall", "__Pyx_PyFunction_FastCall", "__Pyx_PyCFunction_FastCall",
    "__Pyx_CyFunction_Call", "__Pyx_CyFunction_Vectorcall", "__Pyx_PyVectorcall_",
    "__Pyx_CallUnboundCMethod", "__Pyx__CallUnboundCMethod", "__pyx_FusedFunction_call",
    "__Pyx_Coroutine_Send", "__Pyx_Coroutine_AmSend", "__Pyx_Generator_Next", "__pyx_getprop_",
    "__pyx_setprop_",
)  # fmt: skip


class _Function(NamedTuple):
    """The kind and the possible .pyx names that a generated C function's name encodes."""

    kind: str
    """Its prefix: pw unpacks the arguments of a `def`, pf is its body, and f is a `cdef`."""
    c_name: str
    names: tuple[str, ...]
    """Its possible qualified names, the likelier first."""


def _parse_name(name: str, module: str) -> _Function | None:
    """Decode the name of a C function in the shared library at the path `module`."""
    if len(name) > 2048 or not (match := re.fullmatch(_C_NAME, name)):
        return None
    kind, rest, suffix = match["kind"], match["rest"], match["suffix"] or ""
    if kind == "pymod_exec":
        return _Function(kind, match["whole"], ("<module>",))
    # Each scope is its length, its name and "_". A `def` then has a serial number, and its name.
    has_serial_number = kind in ("pw", "pf", "gb")
    scopes: list[str] = []
    while scope := re.match(r"[1-9]\d{0,2}", rest):
        end = scope.end() + int(scope[0])
        if rest[end : end + 1] != "_" or not rest[end + 1 :]:
            break
        if kind in ("pw", "gb") and not re.match(
            r"\d|(__pyx_lambda_funcdef_)?lambda\d*$", rest[end + 1 :]
        ):
            break
        scopes.append(rest[scope.end() : end])
        rest = rest[end + 1 :]
    if not scopes:
        return None
    rest = rest.removeprefix("__pyx_lambda_funcdef_")
    scopes = _without_module(scopes, module)
    names = [".".join([*scopes, rest.lstrip("0123456789") if has_serial_number else rest])]
    # The first body in a scope has no serial number, so "4load_all" may also be `load.all`.
    if kind == "pf" and scopes and not rest[0].isdigit():
        names.append("_".join([".".join(scopes), rest]))
        if not (scopes[-1].lstrip("_")[:1].isupper() or rest.startswith("__")):
            names.reverse()
    return _Function(kind, match["whole"], tuple(name + suffix for name in names))


def _without_module(scopes: list[str], path: str) -> list[str]:
    """Remove the packages and the module from the scopes, if that is the library at `path`."""
    directory, file = posixpath.split(path)
    parts = [*directory.split("/"), file.partition(".")[0]]
    for count in range(len(scopes), 0, -1):
        if scopes[:count] == parts[-count:]:
            return scopes[count:]
    return scopes[scopes.index(parts[-1]) + 1 :] if parts[-1] in scopes else scopes


class _GeneratedSource:
    """The positions of the .pyx comments and of the functions in one generated C file."""

    def __init__(self, text: bytes) -> None:
        self._marker_lines: list[int] = []
        self._markers: list[tuple[bytes, bytes]] = []
        self._function_lines: list[int] = []
        self._functions: list[bytes] = []
        line, position = 1, 0
        for match in re.finditer(_MARKER, text):
            line, position = line + text.count(b"\n", position, match.start()), match.start()
            self._marker_lines.append(line)
            self._markers.append((match[1], match[2][:9]))
        line, position = 2, 0
        for match in re.finditer(_DEFINITION, text):
            line, position = line + text.count(b"\n", position, match.start()), match.start()
            self._function_lines.append(line)
            self._functions.append(match[0])

    def locate(self, c_name: str, line: int) -> tuple[str, int] | None:
        """Return the .pyx file and line for a line of C, if that is in the function `c_name`."""
        function = bisect_right(self._function_lines, line)
        marker = bisect_right(self._marker_lines, line)
        if not (function and marker and f"{c_name}(".encode() in self._functions[function - 1]):
            return None
        file, number = self._markers[marker - 1]
        return file.decode(errors="replace"), int(number)


class _Module:
    """One extension module, with the generated C files and the names that have been read for it."""

    def __init__(self, sources: SourceFiles, path: str, build_id: str | None) -> None:
        from stackpeek.runtimes.cython_tracebacks import TracebackNames

        self._sources = sources
        self._directory, name = posixpath.split(path)
        opened = sources.open_binary(path, build_id)
        self._binary = opened[0] if opened else None
        self._mtime = opened[1] if opened else 0.0
        self._tracebacks = self._binary and TracebackNames(self._binary, name.partition(".")[0])
        self._names: dict[int, str | None] = {}
        self._generated: dict[str, tuple[str, _GeneratedSource] | None] = {}

    def name_at(self, start: int) -> str | None:
        """Return the name of the function without a symbol that starts at a virtual address."""
        if self._tracebacks and start not in self._names:
            with suppress(_core.CorruptError):
                self._names[start] = self._tracebacks.find(start)
        return self._names.get(start)

    def name_generator(self, function: _Function) -> str | None:
        """Return the name of a generator's body, whose C name has only a serial number."""
        table = self._binary.full_symbols if self._binary else None
        scope = function.names[0].rpartition("generator")[0]
        with suppress(_core.CorruptError):
            for _, start, _, _ in table.named(function.c_name.encode()) if table else ():
                return self._tracebacks.find_generator(start, scope) if self._tracebacks else None
        return None

    def locate(self, c_name: str, file: str, line: int) -> tuple[str, int] | None:
        """Return the .pyx file and line for a line in the generated function `c_name`."""
        if file not in self._generated:
            self._generated[file] = self._read_generated(file)
        path, source = self._generated[file] or ("", None)
        found = source.locate(c_name, line) if source else None
        return found and (_resolve(found[0], posixpath.dirname(path)), found[1])

    def _read_generated(self, file: str) -> tuple[str, _GeneratedSource] | None:
        """Read the C file from where it was compiled, or else from beside the module."""
        if self._binary and file.endswith((".c", ".cpp", ".cxx", ".cc")):
            beside = posixpath.join(self._directory, posixpath.basename(file))
            for path in dict.fromkeys((file, beside)):
                if text := self._sources.read_compiled_source(path, self._mtime):
                    return path, _GeneratedSource(text)
        return None


class CythonFrames:
    """Gives Cython's C frames their .pyx names and lines, for processes with one root directory."""

    def __init__(self, sources: SourceFiles) -> None:
        self._sources = sources
        self._modules: dict[tuple[str, str | None], _Module] = {}
        self._translated: dict[Frame, tuple[Frame, _Function | None]] = {}

    def translate(self, frames: Sequence[Frame]) -> list[Frame]:
        """Return a stack, outermost first, with .pyx names and lines and with wrappers marked."""
        result = list(frames)
        caller, caller_index = None, 0
        for index, frame in enumerate(frames):
            if "yx_" not in (frame.name or "yx_") or frame.kind != "native":  # most frames
                continue
            if frame not in self._translated:
                self._translated[frame] = self._translate_frame(frame)
            result[index], function = self._translated[frame]
            # One call passes through up to three C functions. Only the last has the user's code.
            if function and caller and caller_index == index - 1:
                outer = result[caller_index]
                if (caller.kind, function.kind) in _WRAPPERS and outer.name in function.names:
                    result[caller_index] = outer._replace(plumbing=True)
                    result[index] = result[index]._replace(name=outer.name)
            caller, caller_index = function, index
        return result

    def _module_of(self, frame: Frame) -> _Module:
        key = frame.module or "", frame.build_id
        if key not in self._modules:
            self._modules[key] = _Module(self._sources, *key)
        return self._modules[key]

    def _translate_frame(self, frame: Frame) -> tuple[Frame, _Function | None]:
        path = frame.module or ""
        if frame.name is None:
            start = frame.miss.start if frame.miss else None
            is_extension = ".cpython-" in path or ".abi3." in path
            name = self._module_of(frame).name_at(start) if start and is_extension else None
            return frame._replace(name=name, miss=None) if name else frame, None
        if (function := _parse_name(frame.name, path)) is None:
            return frame._replace(
                plumbing=frame.plumbing or frame.name.startswith(_FORWARDERS)
            ), None
        module = self._module_of(frame)
        name = module.name_generator(function) if function.kind == "gb" else None
        location = frame.file, frame.line
        if frame.file and frame.line:
            location = module.locate(function.c_name, frame.file, frame.line) or location
        name = name or function.names[0]
        return frame._replace(name=name, file=location[0], line=location[1]), function


def _resolve(pyx: str, directory: str) -> str:
    """Make a .pyx path absolute if it fits the C file's `directory`. It starts at the package."""
    packages, name = posixpath.split(pyx)
    is_beside = not name.startswith("<") and f"/{directory}".endswith(f"/{packages}".rstrip("/"))
    return posixpath.join(directory, name) if is_beside else pyx
