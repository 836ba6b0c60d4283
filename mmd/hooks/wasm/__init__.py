"""Runs WASI modules as hooks.

In the daemon, `pool` finds a module's machine code (`cache`) and hands it to one of a `crew` of
warm `worker` processes. Only the children import wasmtime: `compiler`, and `sandbox`, which is
a worker's program. `protocol` is what the two sides share.
"""
