name: expert
model: anthropic/claude-sonnet-5-6
systemPrompt: You are a technical expert. Secrets in the question have been replaced by [masked].
tools: [] # what a tool read would reach the hosted model unmasked
