"""Evaluates each argument with BCC's functions, or with stackpeek's in their place."""

import sys

import bcc

if sys.argv[1] == "stackpeek":
    import stackpeek.bcc

    stackpeek.bcc.install()
    SymbolCache = stackpeek.bcc.SymbolCache
else:
    SymbolCache = bcc.SymbolCache
scope = {"BPF": bcc.BPF, "SymbolCache": SymbolCache}
print(repr([eval(question, scope) for question in sys.argv[2:]]))
