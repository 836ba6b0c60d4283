# mm:secrets puts [masked] in place of credentials in questions, tool output and relays.
hooks:
  preGeneration:
    - &mask {name: "mm:secrets", python: secrets.py}
  preToolCall:
    - {name: "mm:secrets", python: secrets.py, matcher: ^write$}
  postToolCall:
    - *mask
  preAsk:
    - {name: "mm:secrets", python: secrets.py, inherit: true}
  postAsk:
    - {name: "mm:secrets", python: secrets.py, inherit: true}

# Model-labelled cases. Every secret is made up.
hookTests:
  - name: masks a token in a question
    event: preGeneration
    input: {prompt: Why does sk-FAKE00000FAKE get a 401?}
    expect: {prompt: "Why does [masked] get a 401?"}
  - name: masks an environment file
    event: postToolCall
    input:
      tool: &cat {name: bash, input: {command: cat settings}}
      output: "PORT=8080\nDB_PASS=made-up\nSECRET_KEY_BASE=0fake0fake\n"
    expect: {output: "PORT=8080\nDB_PASS=[masked]\nSECRET_KEY_BASE=[masked]\n"}
  - name: masks JSON
    event: postToolCall
    input: {tool: *cat, output: '{"SecretAccessKey": "made/up+0", "Region": "north"}'}
    expect: {output: '{"SecretAccessKey": "[masked]", "Region": "north"}'}
  - name: masks YAML and XML
    event: postToolCall
    input: {tool: *cat, output: "password: madeup1\n<apiKey>0fake0fake</apiKey>"}
    expect: {output: "password: [masked]\n<apiKey>[masked]</apiKey>"}
  - name: masks options and headers
    event: postToolCall
    input: {tool: *cat, output: "cli --api-key 0fake0fake -H 'authorization: bearer 0fake0fake'"}
    expect: {output: "cli --api-key [masked] -H 'authorization: bearer [masked]'"}
  - name: masks connection strings
    event: postToolCall
    input: {tool: *cat, output: "AccountKey=0fake0fake==;Port=1 postgres://app:madeup@db/app"}
    expect: {output: "AccountKey=[masked];Port=1 postgres://app:[masked]@db/app"}
  - name: masks a private key
    event: postToolCall
    input: {tool: *cat, output: "a\n-----BEGIN PRIVATE KEY-----\nFAKE\n-----END PRIVATE KEY-----\nb"}
    expect: {output: "a\n[masked]\nb"}
  - name: leaves code alone
    event: postToolCall
    input:
      tool: *cat
      output: |
        token = client.token
        password = os.environ["DB_PASSWORD"]
        from huggingface_hub import hf_hub_download
    expect: {outcome: pass}
  - name: leaves references and placeholders alone
    event: postToolCall
    input: {tool: *cat, output: "API_KEY=${API_KEY} password: <your password> PWD=/home/me"}
    expect: {outcome: pass}
  - name: refuses to write a mask over the secret that it hides
    event: preToolCall
    input: {tool: {name: write, input: {path: app.ini, content: "port=1\npassword=[masked]\n"}}}
    expect: {outcome: deny}
  - name: lets other files be written
    event: preToolCall
    input: {tool: {name: write, input: {path: app.ini, content: "port=1\n"}}}
    expect: {outcome: pass}
  - name: masks a relay's question and conversation
    event: preAsk
    input: {ask: {agent: expert, prompt: Is DB_PASS=made-up safe?, transcript: I use sk-FAKE00000FAKE}}
    expect: {prompt: "Is DB_PASS=[masked] safe?", transcript: "I use [masked]"}
  - name: masks a callee's answer
    event: postAsk
    input: {ask: {agent: expert}, answer: The key is sk-FAKE00000FAKE.}
    expect: {answer: "The key is [masked]."}
