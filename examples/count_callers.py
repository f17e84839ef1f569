"""Who calls a function? Counts the stacks that reach it while a command runs.

    sudo python count_callers.py LIBRARY FUNCTION COMMAND...

It needs BCC's Python package. The command has exited by the time its addresses are named.
"""

import os
import subprocess
import sys

from bcc import BPF

import stackpeek

PROGRAM = """
struct key_t { u32 pid; int stack; };
BPF_HASH(counts, struct key_t);
BPF_STACK_TRACE(stacks, 1024);

int count(struct pt_regs* context) {
    struct bpf_pidns_info ids = {};
    if (bpf_get_ns_current_pid_tgid(NAMESPACE_DEVICE, NAMESPACE_INODE, &ids, sizeof ids)) return 0;
    struct key_t key = {ids.tgid, stacks.get_stackid(context, BPF_F_USER_STACK)};
    if (key.stack >= 0) counts.increment(key);
    return 0;
}
"""

library, function, *command = sys.argv[1:]
# BPF must report PIDs as we know them, also when this script itself runs in a container.
namespace = os.stat("/proc/self/ns/pid")
defines = [f"-DNAMESPACE_DEVICE={namespace.st_dev}", f"-DNAMESPACE_INODE={namespace.st_ino}"]
bpf = BPF(text=PROGRAM.encode(), cflags=defines)

with stackpeek.Symbolizer() as symbolizer:
    symbolizer.watch(os.getpid())
    bpf.attach_uprobe(name=os.fsencode(library), sym=function.encode(), fn_name=b"count")
    subprocess.run(command)

    for key, count in bpf[b"counts"].items():
        here, *returns = bpf[b"stacks"].walk(key.stack)
        # A return address lies after its call, and so perhaps in the next line.
        addresses = [here, *(address - 1 for address in returns)]
        print(f"{count.value} calls in process {key.pid}")
        for found in symbolizer.process(key.pid).symbolize(addresses):
            place = f" {found.file}:{found.line}" if found.line else ""
            print(f"  {found.name or found.detail}{place}")
