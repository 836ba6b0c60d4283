# Hooks only. Any agent file can take them with `include`.
hooks:
  preToolCall:
    # First, so that refused calls are recorded too.
    - &audit
      command: python3 "$MM_CONFIG_DIR/hooks/audit_log.py"
      config: &secrets
        prefixes: [acme_] # your own tokens, besides the common formats
      onError: continue
    - matcher: ^bash$
      command: python3 "$MM_CONFIG_DIR/hooks/bash_guard.py"
      config:
        forbidden: [terraform destroy, npm publish]
        protected: [.git]
  postToolCall:
    - command: python3 "$MM_CONFIG_DIR/hooks/secret_filter.py"
      config: *secrets
    - *audit
  preAsk:
    - command: python3 "$MM_CONFIG_DIR/hooks/secret_filter.py"
      config: *secrets
      inherit: true
