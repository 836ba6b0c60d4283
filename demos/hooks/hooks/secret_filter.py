"""postToolCall and preAsk hook: replace keys, tokens and passwords with [masked]."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence

MASK = "[masked]"

UPPER, ALNUM, WORD = "A-Z0-9", "A-Za-z0-9", r"A-Za-z0-9_\-"
DOTTED, BASE64 = WORD + ".", WORD + ".+/=~"
# Prefixes, the characters that follow them, and how many of those at least.
TOKENS = [
    (["sk-"], WORD, 6),  # OpenAI, Anthropic and others
    (["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], ALNUM, 16),  # Stripe
    (["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"], WORD, 20),  # GitHub
    (["glpat-", "glrt-"], DOTTED, 20),  # GitLab
    (["AKIA", "ASIA"], UPPER, 16),  # AWS
    (["AIza", "GOCSPX-", "ya29."], DOTTED, 24),  # Google
    (["xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-"], WORD, 10),  # Slack
    (["npm_", "hf_", "gsk_", "xai-", "dop_v1_", "AGE-SECRET-KEY-"], ALNUM, 30),
    (["pypi-", "SG.", "hvs.", "eyJ"], DOTTED, 40),  # PyPI, SendGrid, Vault, JSON Web Tokens
    (["Bearer ", "Authorization: Basic ", "hooks.slack.com/services/"], BASE64, 16),
]
MIN_TEAM_TOKEN = 8

# No pattern reads far and then fails where another try could start, so time stays linear.
KEY_MARKER = re.compile(r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")
LABELLED = re.compile(
    r"(password|passwd|secret|token|api_key|api-key|apikey|access_key|secret_key|private_key)"
    r"""(["']? *[=:] *["']?)([^\x00- "'`(){}\[\]<>,;\\]+)(?=([(\[]?))""",
    re.IGNORECASE | re.ASCII,
)
MIN_VALUE = 8
URL_PASSWORD = re.compile(r"""(://[^\x00- "'/@:]*:)[^\x00- "'/@$]+@""")


def mask_private_keys(text: str) -> str:
    """Mask key blocks. One that lacks a marker is masked to that end of the text."""
    parts = []
    done = 0
    inside = False
    for marker in KEY_MARKER.finditer(text):
        if "PRIVATE KEY" not in marker[2]:
            continue
        if marker[1] == "END":
            parts.append(MASK)
            done, inside = marker.end(), False
        elif not inside:
            parts.append(text[done : marker.start()])
            inside = True
    parts.append(MASK if inside else text[done:])
    return "".join(parts)


def mask_tokens(text: str, team_prefixes: Sequence[str]) -> str:
    """Mask known formats at the start of a word, or after an escape such as \\n."""
    formats = "|".join(
        f"{re.escape(prefix)}[{characters}]{{{least},}}"
        for prefixes, characters, least in [*TOKENS, (team_prefixes, WORD, MIN_TEAM_TOKEN)]
        for prefix in prefixes
    )
    return re.sub(rf"(?:(?<![{ALNUM}])|(?<=\\[nrt]))(?:{formats})(?<!\.)", MASK, text)


def mask_labelled(found: re.Match[str]) -> str:
    """Mask the value of NAME=value, or of a setting if it has a digit and is not code."""
    label, separator, value, bracket = found.groups()
    is_variable = label.isupper() and separator.startswith("=")
    is_setting = not bracket and re.search("[0-9]", value)
    if (is_variable or is_setting) and len(value.encode()) >= MIN_VALUE and value[0] != "$":
        return f"{label}{separator}{MASK}"
    return found[0]


def mask(text: str, prefixes: Sequence[str] = ()) -> str:
    """Return the text without its secrets."""
    text = mask_tokens(mask_private_keys(text), prefixes)
    return URL_PASSWORD.sub(rf"\1{MASK}@", LABELLED.sub(mask_labelled, text))


def main() -> None:
    """Answer one event with the fields that changed, if any did."""
    event = json.load(sys.stdin.buffer)
    config = event.get("config", {})
    if not all(key == "prefixes" and isinstance(value, list) for key, value in config.items()):
        sys.exit("config takes one list: prefixes")
    fields = event.get("ask", event)
    reply = {
        name: masked
        for name in ("output", "prompt", "transcript")
        if name in fields and (masked := mask(fields[name], **config)) != fields[name]
    }
    if reply:
        print(json.dumps(reply))


if __name__ == "__main__":
    main()
