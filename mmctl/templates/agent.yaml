# Your default agent: `mm` runs it when no file is named, and agent files that name no model
# use this one. After a change: mmctl check FILE
model: MODEL

# systemPrompt: You are a careful engineer. Keep answers short.

# Calls that need no approval.
# allow: ["bash(git status)", "bash(git diff *)"]

# Guards. `mmctl hook new NAME` writes one.
# include: [NAME.yaml]

# Agents that this one may ask.
# mmConfigs:
#   expert: {path: expert.yaml, description: Answers hard questions.}
