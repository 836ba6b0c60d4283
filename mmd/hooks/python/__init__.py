"""Run `python:` hooks on Monty, an isolated interpreter for a subset of Python.

`pool` keeps Monty's worker processes, and is all that loads until a hook needs them.
`interpreter` compiles and runs a hook's code on one worker.
"""
