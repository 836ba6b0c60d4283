"""A preToolCall hook for bash: refuse the commands that `config.forbidden` lists."""


# Return a dict to decide, or None to let the call go on. If this raises, mm refuses the call,
# and shows you what was printed.
def hook(event):
    # `commands` has every command of the line as a list of words, even inside `sudo` or `sh -c`.
    for program, *arguments in event["commands"]:
        # `config` comes from this hook's entry in the agent file.
        for forbidden in event["config"]["forbidden"]:
            name, *words = forbidden.split()
            if program == name and all(has(arguments, word) for word in words):
                # The model reads the reason.
                return {"action": "deny", "reason": f"{forbidden} is not allowed here"}
    return None


def has(arguments, word):
    """Find -f in -uf too, and --force in --force-with-lease."""
    if word.startswith("--"):
        return any(argument.startswith(word) for argument in arguments)
    if word.startswith("-") and len(word) == 2:
        return any(a.startswith("-") and not a.startswith("--") and word[1] in a for a in arguments)
    return word in arguments
