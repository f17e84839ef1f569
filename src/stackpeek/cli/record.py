"""stackpeek record"""

import argparse
import time

from stackpeek.cli import console, sampling
from stackpeek.cli.output_file import OutputFile
from stackpeek.formats.profiles import choice

_EXAMPLES = """\
examples:
  stackpeek record 4139 -d 30             a flame graph of half a minute
  stackpeek record -o x.pprof -- python train.py
  stackpeek record --cgroup /sys/fs/cgroup/system.slice/docker-ID.scope --idle
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Sample Python, native and kernel stacks, and save them as a profile."
    parser.usage = "%(prog)s [options] [PID ... | -- COMMAND ...]"
    parser.epilog = _EXAMPLES
    parser.set_defaults(run=run)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="its suffix gives the format (default: a new .html file)",
    )
    parser.add_argument(
        "-f", "--format", choices=choice.NAMES, metavar="FORMAT", help=", ".join(choice.NAMES)
    )
    parser.add_argument("--json", action="store_true", help="print a summary as JSON")
    sampling.add_options(parser)
    sampling.add_profile_options(parser)


def run(options: argparse.Namespace) -> int:
    scope, name = sampling.scope_of(options), choice.format_for(options.output, options.format)
    if options.json and options.output == "-":
        options.parser.error("--json and `-o -` cannot share standard output")
    path = options.output or time.strftime("stackpeek-%Y%m%d-%H%M%S") + choice.SUFFIXES[name]
    settings = sampling.profile_settings(options)._replace(
        keeps_moments=name in ("chrometrace", "speedscope")
    )
    with OutputFile(path) as output, sampling.running(scope, settings, options) as sampled:
        session = sampled.session
        console.note(session.choice)
        progress = sampling.Progress(session)
        for _ in sampled.steps():
            progress.update()
        session.stop()
        progress.clear()
        profile = session.profile(sampling.title_of(scope))
        output.write(choice.render(profile, name))
    samples = sum(stack.samples for stack in profile.stacks)
    for note in profile.notes[1:]:
        console.note(note)
    if not samples:
        console.warning(
            "there are no samples. "
            + ("Nothing ran long enough." if options.idle else "If it sleeps, try --idle.")
        )
    console.note(f"wrote {samples:,} samples of {session.seconds:.1f} s to {path}")
    if options.json:
        summary = {"format": 1, "output": path, "sampler": session.sampler, "samples": samples}
        summary |= {
            "seconds": round(session.seconds, 3),
            "rate": options.rate,
            "notes": profile.notes,
        }
        console.write(console.json_lines([summary]))
    return sampled.status()
