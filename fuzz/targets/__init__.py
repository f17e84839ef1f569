"""A module for each parser.

`run` takes an input and returns how many names or frames it got. It may raise a StackpeekError,
and nothing else. `GUIDES` are the Python modules whose coverage guides the fuzzer, along with the
whole core's. `mutate`, if there is one, takes the place of libFuzzer's mutations.
"""
