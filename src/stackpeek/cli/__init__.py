"""The command line: a module for each command. Arguments in, exit status out."""
