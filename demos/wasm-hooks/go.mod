module wasm-hooks

go 1.21
