# Your default agent: `mm` runs it when no file is named, and agent files that name no model
# use this one. After a change: mmctl check FILE
model: MODEL

# No prompts for work that stays inside the sandbox.
# allow: [bash, edit, write]

# Guards: ask before work is discarded or published, and mask credentials.
# `mmctl hook new NAME` writes one of your own.
# include: ["mm:careful", "mm:secrets"]

# Calls that are always put to you, and calls that are always refused.
# ask: ["write(migrations/*)"]
# deny: ["bash(git push --force)"]

# Hosts that commands may reach. mm asks about any other.
# sandbox:
#   network: [docs.example.org]

# Agents that this one may ask.
# mmConfigs:
#   expert: {path: expert.yaml, description: Answers hard questions.}
