"""python -m fuzz.worker MODULE FINDINGS LIBFUZZER-ARGUMENT…: one target under libFuzzer.

A crash ends it. Any other finding is saved, once for each place in the code, and it goes on.
"""

import hashlib
import importlib
import os
import signal
import sys
import traceback
from pathlib import Path

import atheris

from stackpeek.errors import StackpeekError

# Of CPU: libFuzzer's own limit counts the wall clock, which a busy machine runs out.
_SECONDS_FOR_AN_INPUT = 10


class TooSlow(BaseException):
    pass


def _interrupt(*_: object) -> None:
    raise TooSlow


def _save(error: BaseException, data: bytes, findings: Path) -> None:
    ours = [f for f in traceback.extract_tb(error.__traceback__) if "/stackpeek/" in f.filename]
    places = [(frame.filename, frame.lineno) for frame in ours[-1:]]
    digest = hashlib.sha1(repr(places).encode()).hexdigest()[:8]
    path = findings / f"{type(error).__name__}-{digest}"
    if not path.exists():
        path.write_bytes(data)
        path.with_suffix(".txt").write_text(text := "".join(traceback.format_exception(error)))
        print(text, file=sys.stderr)


def main(name: str, findings: Path, arguments: list[str]) -> None:
    os.environ["STACKPEEK_CACHE_MB"] = "0"  # mutants stay out of the user's cache
    target = importlib.import_module(name)

    def test(data: bytes) -> None:
        try:
            signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_AN_INPUT)
            try:
                target.run(data)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except StackpeekError:
            pass
        except (Exception, TooSlow) as error:
            _save(error, data, findings)

    signal.signal(signal.SIGPROF, _interrupt)
    for module in target.GUIDES:
        _instrument(importlib.import_module(f"stackpeek.{module}"))
    flags = [f"-artifact_prefix={findings}{os.sep}", *arguments]
    atheris.Setup([name, *flags], test, custom_mutator=getattr(target, "mutate", None))
    atheris.Fuzz()


def _instrument(owner: object) -> None:
    """The functions of a module or class. Instrumenting all that is imported takes far longer."""
    home = getattr(owner, "__module__", None) or owner.__name__
    for member in list(vars(owner).values()):
        member = getattr(member, "fget", None) or getattr(member, "func", member)
        if getattr(member, "__module__", None) != home:
            continue
        if isinstance(member, type):
            _instrument(member)
        elif hasattr(member, "__code__"):
            atheris.instrument_func(member)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
