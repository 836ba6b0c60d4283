"""The hook of `mm:secrets`: replace credentials with [masked].

It runs on the interpreter of `python:` hooks, which compiles each pattern anew for each event.
So a pattern is compiled only for a text that may match it. None has `\\w`, which is slow to
compile, or a lookaround, which can backtrack.
"""

# ruff: noqa: SIM905

import re
from typing import Any

MASK = "[masked]"
WOULD_OVERWRITE = (
    f"{MASK} stands for a secret that is hidden from you, and writing it back would destroy that"
    " secret. Use edit, on the text around it"
)
Span = tuple[int, int]

# Tokens that are known by their form.

PREFIXES = """
    sk- sk_ rk_live_ rk_test_ rk_prod_ whsec_ gsk_ xai- pplx- hf_ api_org_ r8_ nvapi- csk- fw_
    pcsk_ lsv2_ tvly- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- gldt- glrt- glcbt- glptt- glft-
    glffct- glimt- glagent- gloas- glsoat- glwt- GR1348941 _gitlab_session= AIza GOCSPX- LTAI AQVN
    dop_v1_ doo_v1_ dor_v1_ HRKU- fo1_ nfp_ vcp_ rnd_ sbp_ sb_secret_ tskey- dnkey-
    npm_ pypi- rubygems_ CLOJARS_ dckr_pat_ dckr_oat_ AKCp cmVmd CCIPAT_ bkua_ pul- pnu_ ico-
    xoxa- xoxb- xoxc- xoxe- xoxo- xoxp- xoxr- xoxs- xapp- lin_api_ lin_oauth_ ntn_ figd_ CFPAT-
    PMAK- NRAK- NRAA- NRII- NRIQ- NRJS- NRRA- glsa_ sntryu_ sgp_ squ_ sqp_ sqa_ phx_ rdme_
    shpat_ shpca_ shppa_ shpss_ sq0atp- sq0csp- EZAK EZTK shippo_live_ shippo_test_ rzp_live_
    FLWSECK- FLWSECK_TEST- FLWPUBK_TEST- xkeysib- xsmtpsib- p8e- tk-us- s-s4t2ud- s-s4t2af-
    sm_aat_ sm_pat_ sm_sat_ sha256~ AGE-SECRET-KEY- pat-na1- pat-eu1- aio_
    access-sandbox- access-development- access-production- AIK_ CCDB1_ CCIPRJ_ PMAT- SWMTKN-1-
    AstraCS: llx- waka_ zpka_ os_v2_ packagist_ rootly_ unkey_ dvc_ AVNS_ cnvca aact_prod_
    aact_hmlg_ persona_production_ persona_sandbox_ polar_at_ polar_oat_ polar_pat_ vtwn_ ucat_
    pina_ essu_
""".split()
"""Each is followed by letters, digits, `_` and `-`."""

ENCODED_PREFIXES = """
    eyJ ZXlK ops_eyJ pk.eyJ sk.eyJ ya29. 1//0 SG. hvs. hvb. hvr. dp.pt. dp.st. dp.sa. dp.ct.
    dt0c01. dt0s01. dt0s16. ATATT ATCTT ATBB ABSK bedrock-api-key- glc_ sntrys_ fm1a_ fm1r_ fm2_
    duffel_live_ duffel_test_ fio-u- tfp_ xoxe.xox pscale_ apk_ mlsn. BBDC- SWMKEY-1- AQ.Ab8
    api_live. api_live_us. api_live_ca. configcat-sdk-1/
""".split()
"""Each is followed by base64, in parts that dots may separate."""

ALNUM = "[A-Za-z0-9]"
URL_SAFE = "[A-Za-z0-9_-]"
ENCODED = "[A-Za-z0-9_+/=.-]"
HEX = "[0-9a-f]"

NOISE = r"[0-9][A-Za-z]|[0-9]{5}|[A-Z][a-z][A-Z0-9_./:=-]|[a-z]{19}|[A-Z]{16}"
"""What words do not have, in snake_case, camelCase or the like."""
RUN = "[A-Za-z0-9_+/=.~:|%!-]*"
NOISY_RUN = rf"{RUN}(?:{NOISE}){RUN}"
SHORTEST_TOKEN = 13

SHAPES = [
    # A pattern is compiled only for a text that contains the string before it.
    ("IA", r"A[KSB]IA[A-Z0-9]{16}"),  # AWS
    ("ACCA", r"ACCA[A-Z0-9]{16}"),  # AWS
    ("A3T", r"A3T[A-Z0-9]{17}"),  # AWS
    ("A3-", r"A3-[A-Z0-9]{6}-[A-Z0-9-]{29,30}"),  # 1Password
    ("AKC", rf"AKC{ALNUM}{{10,}}"),  # Artifactory
    ("AP", rf"AP(?:[0-9]{ALNUM}{{8,}}|[A-F]{ALNUM}{{22,}})"),  # Artifactory
    ("BSA", rf"BSA{URL_SAFE}{{24,}}"),  # Brave
    ("EXO", rf"EXO{ALNUM}{{24,}}"),  # Exoscale
    ("lip_", rf"lip_{ALNUM}{{16,}}"),  # Lichess
    ("rpa_", rf"rpa_{ALNUM}{{30,}}"),  # RunPod
    ("pa-", rf"pa-{URL_SAFE}{{43}}"),  # Voyage
    ("API-", r"API-[A-Z0-9]{26,}"),  # Octopus Deploy
    ("AC", r"AC[0-9a-z]{32}"),  # Twilio
    ("SK", r"SK[0-9a-zA-F]{32}"),  # Twilio
    ("EAA", rf"EAA{URL_SAFE}{{37,}}"),  # Facebook, Square
    ("YC", rf"YC[A-Z]{URL_SAFE}{{37}}"),  # Yandex
    ("Q~", r"[A-Za-z0-9_~.]{3}[0-9]Q~[A-Za-z0-9_~.-]{31,34}"),  # Microsoft Entra
    (":A", rf"(?:bot)?[0-9]{{5,16}}:A{URL_SAFE}{{34}}"),  # Telegram
    ("4b1d", rf"4b1d{ALNUM}{{38}}"),  # ClickHouse
    ("dapi", rf"dapi{HEX}{{32}}(?:-[0-9])?"),  # Databricks
    ("key-", rf"(?:pub)?key-{HEX}{{32}}"),  # Mailgun
    ("-us", r"[0-9a-z]{32}-us[0-9]{1,2}"),  # Mailchimp
    ("oy2", r"oy2[a-z0-9]{43}"),  # NuGet
    ("secret_", rf"secret_{ALNUM}{{43}}"),  # Notion
    ("v1.0-", rf"v1\.0-{HEX}{{24}}-{HEX}+"),  # Cloudflare
    ("_mmk", rf"{ALNUM}{{6}}_{ALNUM}{{29}}_mmk"),  # MaxMind
    ("|", rf"[0-9]{{15,16}}\|{URL_SAFE}{{27,40}}"),  # Facebook
]
LONG_TOKEN = 55
LONG_SHAPES = [
    # As above, for a text with a run of that length.
    ("00D", rf"00D{ALNUM}{{12}}![A-Za-z0-9._]{{80,}}"),  # Salesforce
    ("t1.", rf"t1\.{URL_SAFE}+=*\.{URL_SAFE}{{86}}=*"),  # Yandex
    ("JQQJ99", rf"{ALNUM}{{52}}JQQJ99{ALNUM}{{18,}}=*"),  # Azure
    (".", rf"[MNO]{URL_SAFE}{{23,25}}\.{URL_SAFE}{{6}}\.{URL_SAFE}{{27,}}"),  # Discord
    ("sl.", rf"sl\.(?:u\.)?{URL_SAFE}{{130,}}"),  # Dropbox
    (".atlasv1.", rf"{ALNUM}{{14}}\.atlasv1\.[A-Za-z0-9_=-]{{60,}}"),  # Terraform
    ("pat", rf"pat{ALNUM}{{14}}\.{HEX}{{64}}"),  # Airtable
    ("at.", rf"[ps]at\.{URL_SAFE}{{22}}\.{ALNUM}{{24}}\.{ALNUM}{{20}}"),  # Harness
    (".acc", rf"(?:sc|ext|scauth|authress)_{ALNUM}+\.{ALNUM}+\.acc[_-]{ENCODED}{{40,}}"),
    ("cog_", r"cog_[a-z2-7]{52}"),  # Devin
    ("xoxd-", r"xoxd-[A-Za-z0-9_+/=%-]{50,}"),  # Slack
    ("==:", rf"[A-Za-z0-9+/]{{22}}==:{ALNUM}{{32}}"),  # Tableau
    ("A" * 21, r"A{21}[A-Za-z0-9]{10,}%[A-Za-z0-9%]{30,}"),  # X
]

ESCAPE = r"\\[nrt]|%[0-9A-F]{2}|\[[0-9;]*m"
"""A line end, a space or a colour, written so that it ends in a letter or a digit."""
LONGEST_ESCAPE = 8
VENDOR_TOKEN = rf"(?:{ESCAPE})?((?:[a-z][a-z0-9]{{1,11}}_){{1,4}})({ALNUM}{URL_SAFE}{{23,}})"
"""The form that most vendors now use, such as `acme_api_…`, where the rest is random."""
SHORTEST_VENDOR_TOKEN = 27
CREDENTIAL_WORDS = "api apikey key sec secret token pat oat live prod production".split()
"""With one of these in its prefix, a shorter token counts too."""

WORD = "[!-~]+"
UNQUOTED = "[!#-&(-~]"
"""Any visible character but a quote."""
OPTION_VALUE = f"""["']?({UNQUOTED}{{3,}})"""

CONTEXTS = [
    # As above, but only the pattern's group is the secret.
    ("://", r"""://[^\x00- "'/@:]*:([^\x00- "'/]+)@[A-Za-z0-9\[$]"""),
    ("://", rf"://({URL_SAFE}{{20,}}):?@"),
    ("hooks.slack.com", r"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Za-z0-9+/_]{20,})"),
    ("/api/webhooks/", rf"/api/webhooks/[0-9]+/({URL_SAFE}{{40,}})"),
    ("/webhookb2/", r"/webhookb2/([A-Za-z0-9@/_-]{40,})"),
    # A line of an env file, whose value may hold brackets and other signs, but no ` or quote.
    ("PASS", r"(?m)(?:^|\t)[A-Z0-9_]*PASS(?:WORD|WD)?=([!#%&(-_a-~][!#-&(-_a-~]{5,})\r?$"),
    ("softlayer.com", r"softlayer\.com/soap/v3(?:\.1)?/([a-z0-9]{64})"),
    ("sig=", r"[?&]sig=([A-Za-z0-9%+/=]{30,})"),
    ("CONTRIBSYS__COM", rf"""CONTRIBSYS__COM["' :=]+({HEX}{{8}}:{HEX}{{8}})"""),
    ("curl", rf""" (?:-u ?|--user[ =])["']?[^\x00- "':]+:({UNQUOTED}{{3,}})"""),
    ("mysql", rf"mysql[a-z]*(?: {WORD}){{0,8}}? -p{OPTION_VALUE}"),
    ("auth=(", r"""auth=\(["'][^"'\n]*["'], ?["']([^"'\n]{6,})"""),
    ("sshpass", rf"sshpass -p ?{OPTION_VALUE}"),
    (" login ", rf" login(?: {WORD}){{0,6}}? -p {OPTION_VALUE}"),
    ("redis-cli", rf"redis-cli(?: {WORD}){{0,8}}? -a {OPTION_VALUE}"),
    ("machine ", rf"machine {WORD}[\x00- ]+login {WORD}[\x00- ]+password ([!-~]{{6,}})"),
    ("IDENTIFIED BY", r"IDENTIFIED BY '([^'\n]+)'"),
    ("PASSWORD '", r" PASSWORD '([^'\n]+)'"),
    ("Private-Lines:", r"Private-Lines: [0-9]+\r?\n([A-Za-z0-9+/=\r\n]+)\nPrivate-MAC"),
]

KEY_MARKER = r"-----(BEGIN|END) [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
KEY_LINE = r"[A-Za-z0-9+/]{40,}=*"

# Secrets that are known by their label. These patterns are for lower-case text.

KEYWORDS = """
    password passwd passphrase passcode pass pwd _pw psk secret token key authorization auth bearer
    creds credentials credential _pat salt
""".split()
KEYWORD_TAIL = "[_.-][a-z0-9_.-]*|base|value|string|prod|[0-9]+"
LAST_KEYWORDS = ["_api", "_access", "sessionid"]
"""These count only at the end of a name."""
ASSIGNMENTS = (
    r"""[\x00- ,]*["']?value["']?[ \t]*[:=][ \t]*"""  # name: …, value: …
    r"|(?:: ?&?str(?:ing)?|: optional\[str\]| string|\[\])?[ \t]*(?:[:?.!=+]*=>?|<-)[ \t]*"
    r"| (?:\|\|?|\?\?) "  # a default value, or a table's next cell
    r"|[ \t]*:(?:\*\*| [|>]-?\r?\n)?[ \t]*"
)
XML_ASSIGNMENTS = (
    r"""|(?: [a-z:]+="[^"<>]*")?>[\x00- ]*(?:<!\[cdata\[)?"""  # <name>…
    r"|</[a-z]+>[\x00- ]*<(?:string|value)>"  # <key>name</key><string>…
)
NO_ASSIGNMENTS = ("", ",", "(", "is", "|", "||", "??")
QUOTE = r"""\\?["'`]"""

# How a name ends. From the surest label to the least sure: passwords, credentials, tokens.
PASSWORD_ENDINGS = tuple("password passwd passphrase passcode secret _pass _pwd _pw _psk".split())
CREDENTIAL_KINDS = tuple(
    """
    api access secret private account auth app client master signing encryption license
    subscription refresh bearer bot session service admin deploy
    """.split()
)
"""Each is followed by `key` or `token`."""
TOKEN_ENDINGS = tuple("token bearer authorization _auth _pat credential credentials _creds".split())
QUALIFIERS = "base value string b hex data old new prod production dev test live".split()
"""Words that may follow an ending, as in `SECRET_KEY_BASE`."""
PUBLIC_WORDS = "pub public cache primary foreign idempotency page next host".split()
PUBLIC_ENDINGS = "id ids name file path dir url uri arn hash sha fingerprint type chars".split()

NOT_SECRETS = """
    none null true false undefined string boolean number object optional required pass password
    passwd token bearer include enabled disabled hidden redacted inherit default
""".split()

LOWER = "abcdefghijklmnopqrstuvwxyz"
NAME_CHARACTERS = LOWER + LOWER.upper() + "0123456789_.-"
TOKEN_CHARACTERS = NAME_CHARACTERS + "+/=~:|%"
UNQUOTED_CHARACTERS = TOKEN_CHARACTERS + "!#$&*?@^"

GLANCE = 200
"""How much of a value is read to judge it."""
MAX_VALUE = 20_000


def hook(event: dict[str, Any]) -> dict[str, str]:
    """Return the texts of the event that hold a secret, masked. Refuse to write a mask back."""
    if event["event"] == "preToolCall":
        has_mask = MASK in str(event["tool"]["input"].get("content"))
        return {"action": "deny", "reason": WOULD_OVERWRITE} if has_mask else {}
    texts = event["ask"] if event["event"] == "preAsk" else event
    reply = {}
    for name in ("prompt", "transcript", "output", "answer"):
        text = texts.get(name, "")
        masked = mask(text)
        if masked != text:
            reply[name] = masked
    return reply


def mask(text: str) -> str:
    """Return the text with [masked] in place of each secret."""
    if not text:
        return text
    # A match's offset takes linear time to find in a text that is not ASCII.
    plain = text if text.isascii() else text.encode("ascii", "replace").decode()
    spans = find_private_keys(plain) + find_kubernetes_secrets(plain)
    spans += find_tokens(plain) + find_in_context(plain) + find_labelled(plain)
    parts = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def find_private_keys(text: str) -> list[Span]:
    """Find key blocks, and the lines of a block that has lost one of its markers."""
    if "PRIVATE KEY" not in text:
        return []
    spans = []
    start = 0
    opening = None
    for marker in [*re.finditer(KEY_MARKER, text), None]:
        end = marker.start() if marker else len(text)
        body = text[start:end]
        closes = marker is not None and marker[1] == "END"
        lines = [(start + m.start(), start + m.end()) for m in re.finditer(KEY_LINE, body)]
        if opening and marker and closes:
            # Code that only names both markers has no key between them.
            if lines or re.fullmatch(r"[\x00- ]*(?:[A-Za-z0-9+/=\\]+[\x00- ]*)+", body):
                spans.append((opening.start(), marker.end()))
        elif opening or closes:
            spans += lines
        opening = None if closes else marker
        start = marker.end() if marker else end
    return spans


def find_kubernetes_secrets(text: str) -> list[Span]:
    """Find every value under the `data` of a Secret, whatever its name."""
    if "kind: Secret" not in text:
        return []
    spans = []
    start = 0
    for document in text.split("\n---"):
        if re.search(r"(?m)^kind: Secret\r?$", document):
            for data in re.finditer(r"(?m)^(?:data|stringData):\r?\n(?: [^\n]*\n?)+", document):
                at = start + data.start()
                for value in re.finditer(r""": ["']?([^\x00- "']{4,})""", data[0]):
                    if not is_placeholder(value[1]):
                        spans.append((at + value.start(1), at + value.end(1)))
        start += len(document) + len("\n---")
    return spans


def find_tokens(text: str) -> list[Span]:
    """Find the secrets that have a known form. Only runs that are not words can hold one."""
    runs = [run for run in re.finditer(NOISY_RUN, text) if len(run[0]) >= SHORTEST_TOKEN]
    if not runs:
        return []
    forms = forms_hinted_in([run[0] for run in runs])
    spans = []
    for run in runs:
        unexplained = len(run[0])
        for found in re.finditer(forms, run[0]) if forms else []:
            start = run.start() + found.start()
            token = found[0].rstrip(".")
            if starts_word(text, start) and not is_words(token):
                spans.append((start, start + len(token)))
                unexplained -= len(token)
        if "_" in run[0] and unexplained >= SHORTEST_VENDOR_TOKEN:
            spans += find_vendor_tokens(text, max(run.start() - LONGEST_ESCAPE, 0), run.end())
    return spans


def forms_hinted_in(runs: list[str]) -> str:
    """Return one pattern for the forms that these runs may hold."""
    text = " ".join(runs)
    long_text = " ".join([run for run in runs if len(run) >= LONG_TOKEN])
    forms = [shape for hint, shape in LONG_SHAPES if hint in long_text]
    forms += [shape for hint, shape in SHAPES if hint in text]
    for prefixes, rest in ((PREFIXES, URL_SAFE + "{10,}"), (ENCODED_PREFIXES, ENCODED + "{20,}")):
        if present := [re.escape(prefix) for prefix in prefixes if prefix in text]:
            forms.append(f"(?:{'|'.join(present)}){rest}")
    return "|".join(forms)


def find_vendor_tokens(text: str, start: int, end: int) -> list[Span]:
    """Find the tokens of vendors that are not listed. Ids have this form too, but are shorter."""
    spans = []
    for found in re.finditer(VENDOR_TOKEN, text[start:end]):
        prefix, rest = found.groups()
        at = start + found.start(1)
        says_so = any(word in CREDENTIAL_WORDS for word in prefix.split("_"))
        if (says_so or len(rest) >= 32) and is_noise(rest) and starts_word(text, at):
            spans.append((at, start + found.end()))
    return spans


def is_noise(value: str) -> bool:
    """Return whether a value mixes capitals and small letters, and is not mostly words."""
    if value in (value.lower(), value.upper()):
        return False
    start = value[:GLANCE]
    words = re.findall("[A-Z][a-z]{2,}|[_-](?:[a-z]{3,}|[A-Z]{3,})|^[a-z]{3,}", start)
    return len("".join(words)) < 0.6 * len(start) and not is_words(start)


def starts_word(text: str, start: int) -> bool:
    before = text[max(start - LONGEST_ESCAPE, 0) : start]
    return not before[-1:].isalnum() or bool(re.search(f"(?i:{ESCAPE})$", before))


def find_in_context(text: str) -> list[Span]:
    """Find the secrets that stand in a known place, such as a URL or a command line."""
    return [
        found.span(1)
        for hint, context in CONTEXTS
        if hint in text
        for found in re.finditer(context, text)
        if not is_placeholder(found[1])
    ]


def find_labelled(text: str) -> list[Span]:
    """Find the values of settings, variables, options and headers whose names say "secret"."""
    spans = []
    done = 0
    for label in find_labels(text.lower()):
        start = label.end()
        _, separator, quote = label.groups()
        is_argument = separator in (", ", "(")
        if start < done or (is_argument and not quote):
            continue
        value = read_value(text[start : start + GLANCE], quote)
        if len(value) < 4:
            continue
        before = text[max(label.start() - 30, 0) : label.end(1)]
        name = before[len(before.rstrip(NAME_CHARACTERS)) :]
        if len(value) < 16 and not is_assignment(name, separator):
            continue
        after = text[start + len(value) : start + len(value) + 1]
        if not quote and is_code(value, after):
            continue
        is_tag = separator.rstrip()[-1:] == ">" and "=>" not in separator
        if is_tag and len(value) < GLANCE and after not in ("<", "\r", "\n"):
            continue
        if is_secret(name, separator, value, bool(quote), after):
            if len(value) == GLANCE:
                value = read_value(text[start : start + MAX_VALUE], quote)
            done = start + len(value)
            spans.append((start, done))
    return spans


def find_labels(lower: str) -> list[Any]:
    """Find each name that holds a keyword. The groups are its end, a separator and a quote."""
    names = [word for word in LAST_KEYWORDS if word in lower]
    if present := [word for word in KEYWORDS if word in lower]:
        names.insert(0, f"(?:{'|'.join(present)})(?:{KEYWORD_TAIL})?")
    if not names:
        return []
    separators = ASSIGNMENTS + (XML_ASSIGNMENTS if "<" in lower else "") + r"|, ?|\(| is |[ \t]+"
    label = rf"({'|'.join(names)})(?:{QUOTE}\]?)?({separators})([bru@]?{QUOTE})?"
    return list(re.finditer(label + "(?:basic |bot |ssws )?", lower))


def is_assignment(name: str, separator: str) -> bool:
    return separator.strip() not in NO_ASSIGNMENTS or name[:2] == "--" or name.lower() == "bearer"


def read_value(text: str, quote: str | None) -> str:
    """Return the value at the start of the text. `quote` is how it opened, as in `b"` or `\\"`."""
    if not quote:
        return text[: len(text) - len(text.lstrip(UNQUOTED_CHARACTERS))].rstrip(".")
    line = text.partition("\n")[0].removesuffix("\r")
    closing = quote.lstrip("bru@")
    unescaped = (
        line if "\\" in closing else line.replace("\\\\", "__").replace(f"\\{closing}", "__")
    )
    return line[: len(unescaped.partition(closing)[0])]


def is_secret(name: str, separator: str, value: str, quoted: bool, after: str) -> bool:
    """Judge a labelled value. The surer the label, the less the value must look like a secret."""
    sign = separator.strip()
    assigned = is_assignment(name, separator)
    words = [word.lower() for word in re.findall("[A-Z]+[a-z]*|[a-z]+", name)]
    if is_placeholder(value) or value.lower().replace("_", "").replace("-", "") in "".join(words):
        return False
    while words[-1] in QUALIFIERS:
        words.pop()
    ending = "_" + "_".join(words)
    is_variable = name.isupper() and separator == "=" and name != "AUTH"
    is_test_result = name == "PASS" and sign == ":"
    if assigned and ending.endswith(PASSWORD_ENDINGS) and not is_test_result:
        if quoted:
            return not is_prose(value)
        is_setting = sign != "" and separator != " = " and after in "\r\n;<"
        is_word = value.isalpha() and (value.islower() or sign.endswith(">"))
        return is_variable or not is_name(value) or (is_setting and is_word)
    if len(value) < 8 or " " in value:
        return False
    kind = ending.removesuffix("key").removesuffix("token")
    if assigned and kind != ending and kind.rstrip("_").endswith(CREDENTIAL_KINDS):
        return quoted or is_variable or not is_name(value)
    if words[-1] in PUBLIC_ENDINGS or any(word in PUBLIC_WORDS for word in words):
        return False
    if assigned and ending.endswith(TOKEN_ENDINGS):
        return is_variable or is_random(value)
    is_file = "." in value[-5:] and value[-2:].islower()
    return len(value) >= 16 and not is_file and is_random(value)


def is_code(value: str, after: str) -> bool:
    """Return whether an unquoted value is a call, an index or an attribute."""
    parts = value.strip("&*!?:$").replace("?.", ".").replace("::", ".").split(".")
    if not all(part.isidentifier() for part in parts):
        return False
    return after in ("(", "[") or (
        len(parts) > 1 and all(len(p) < 20 or is_words(p) for p in parts)
    )


def is_name(value: str) -> bool:
    """Return whether an unquoted value could be a variable, a type or a small number."""
    if value.isdigit():
        return len(value) < 6
    bare = value.lstrip("&*:@$").rstrip(":.?!")
    is_type = bare.startswith(("int", "uint", "bytes"))
    return (is_type or bare.replace("_", "").isalpha()) and is_words(bare)


def is_words(value: str) -> bool:
    """Return whether a value reads as words, in snake_case, camelCase or the like."""
    return not value.strip(NAME_CHARACTERS + "/:=") and not re.search(NOISY_RUN, value + "_")


def is_random(value: str) -> bool:
    return not value.strip(TOKEN_CHARACTERS) and not is_words(value)


def is_placeholder(value: str) -> bool:
    """Return whether a value only stands for a secret: a variable, a template, a path or a mask."""
    lower = value.lower()
    return (
        lower in NOT_SECRETS
        or not lower.strip("*x.#?_-")
        or lower.startswith(("${", "$(", "%(", "{{", "./", "../", "~/", "your", "http:", "https:"))
        or value[0] + value[-1] in ("<>", "[]", "{}", "%%")
        or any(mark in value for mark in ("%s", "{}", "...", "${"))
        or (value[0] == "$" and value[1:].isidentifier() and is_words(value[1:]))
        or (value[0] == "/" and is_words(value.split("/")[1]) and value[1:3].islower())
        or (value[-1] == "}" and value[:-1].rpartition("{")[2].isidentifier())
    )


def is_prose(value: str) -> bool:
    """Return whether a quoted value is a message, or the code between two strings."""
    first, space, _ = value.partition(" ")
    return bool(space) and (value[0] in " ,)" or value[-1] in " .:?" or first.istitle())
