"""Runs WASI modules as hooks.

In the daemon, `pool` finds a module's machine code (`cache`) and hands it to one of a `crew` of
warm `worker` processes, which a `nursery` forks. Only the children import wasmtime: `compiler`,
and `sandbox`, which is the workers' program. `protocol` is what the two sides share.
"""
