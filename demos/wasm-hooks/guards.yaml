# Hooks only. Any agent file can take them with `include`.
hooks:
  preToolCall:
    # First, so that refused calls are recorded too.
    - &audit
      wasm: ./hooks/audit_log.wasm
      write: [logs] # must exist in the working directory
      config: &secrets
        prefixes: [acme_] # your own tokens, besides the common formats
      onError: continue
    - matcher: ^bash$
      wasm: ./hooks/bash_guard.wasm
      config:
        forbidden: [terraform destroy, npm publish]
        protected: [.git]
  postToolCall:
    - wasm: ./hooks/secret_filter.wasm
      config: *secrets
    - *audit
  preAsk:
    - wasm: ./hooks/secret_filter.wasm
      config: *secrets
      inherit: true
