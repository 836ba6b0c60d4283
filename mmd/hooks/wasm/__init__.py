"""Run WASI modules as hooks.

In the daemon, `pool` gets a module's machine code from `cache` or `compiler`, and hands it to a
`worker` from the `worker_pool`. Workers are forked by the `fork_server`, and run `worker_main`.
Only the child processes import wasmtime. `protocol` is what they share with the daemon.
"""
