"""`mm:secrets`, on the interpreter that runs it. The cases are model-labelled.

Every token is made at run time, from a seed and the facts of its format.
"""

import random
import re
import string
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_monty import Monty

from tests.support import ROOT, call
from tests.support.peers import ask

SOURCE = (ROOT / "mmd/guards/secrets.py").read_text()
ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "+/",
    "d": string.digits,
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "t": string.ascii_letters,
    "u": string.ascii_uppercase + string.digits,
    "w": string.ascii_letters + string.digits + "_-",
}
UUID = "{h8}-{h4}-{h4}-{h4}-{h12}"
TOKENS = (
    f"""
    sk-{{a48}} sk-proj-{{w120}} sk-ant-api03-{{w93}}AA sk-or-v1-{{h64}} sk_live_{{a24}}
    access-sandbox-{UUID}
"""
    + """
    rk_test_{a99} whsec_{a32} gsk_{a52} xai-{a80} pplx-{a48} hf_{t34} api_org_{t34} r8_{a37}
    ghp_{a36} gho_{a36} ghs_{a36} github_pat_{a22}_{a59} glpat-{w20} glrt-{w20} glptt-{h40}
    glcbt-{a2}_{w20} GR1348941{w20} AKIA{u16} ASIA{u16} ABSK{b120}= AIza{w35} GOCSPX-{w28}
    ya29.{w90} LTAI{a20} dop_v1_{h64} HRKU-AA{w58} fo1_{w43} fm2_{b120} pscale_tkn_{w43}
    npm_{a36} pypi-AgEI{w80} rubygems_{h48} CLOJARS_{l60} dckr_pat_{w27} AKCp{a69} cmVmd{a59}
    pul-{h40} pnu_{a36} ico-{a32} xoxb-{d12}-{d12}-{a24} xoxp-{d12}-{d12}-{d12}-{h32}
    xapp-1-{u11}-{d13}-{h64} xoxe.xoxb-1-{u164} lin_api_{a40} ntn_{d11}{a35} secret_{a43}
    PMAK-{h24}-{h34} NRAK-{u27} glsa_{a32}_{h8} glc_{b60} sntryu_{h64} sntrys_eyJ{b80}_{b43}
    sgp_{h16}_{h40} squ_{h40} shpat_{h32} sq0csp-{w43} EAAA{w60} EAAM{a120} EZAK{a54}
    shippo_live_{h40} FLWSECK_TEST-{h32}-X xkeysib-{h64}-{a16} p8e-{a32} sha256~{w43}
    AGE-SECRET-KEY-1{u58} eyJ{w30}.eyJ{w60}.{w43} ops_eyJ{b250} SG.{w22}.{w43} hvs.{w95}
    dp.pt.{a43} dt0c01.{u24}.{u64} ATATT3{w180}={u8} duffel_test_{w43} fio-u-{w64}
    A3-{u6}-{u11}-{u5}-{u5}-{u5} API-{u26} SK{h32} AC{h32} YCA{w37} t1.{w20}.{w86}
    {a3}8Q~{w34} {d10}:A{w34} M{w23}.{w6}.{w27} 4b1d{a38} dapi{h32} key-{h32} {h32}-us12
    oy2{l43} sl.{w135} v1.0-{h24}-{h146} {a6}_{a29}_mmk {a14}.atlasv1.{w67} pat{a14}.{h64}
    pat.{w22}.{a24}.{a20} sc_{l8}.{l4}.acc_{l12}.{b40} {d15}|{w27}
    acme_api_Q7{a24} acme_k3Xw9Zp2{a40} llx-{a48} 00D{a12}!{a96} BSA{w28} EXO{h24} lip_{a20}
    pa-{w43} xoxd-{a40}%2F{a60}%3D {a22}==:{a32} APB{a24} AVNS_{w19} api_live.{w40} rpa_Q7x{a27}
"""
)
SURROUNDINGS = ["§", "é § é", 'x = "§"', "a\\n§\\n", "/?q=§&r=1", "It is §.", "\x1b[1m§\x1b[0m"]

LABELLED = r"""
    DB_PASS=§
    export SECRET_KEY_BASE="§"
    GITHUB_PAT=§ make release
    OPENAI_API_KEY_2=§
    PGPASSWORD=§ psql
    ENV STRIPE_SECRET §
    vendor_TOKEN ?= "§"
    spring.datasource.password=§
    aws_secret_access_key = §
    //registry.example/:_authToken=§
    {"SecretAccessKey": "§", "Region": "north"}
    {"auth": "§"}
    {"body": "{\"client_secret\":\"§\"}"}
    {"file": "VENDOR_TOKEN=§\nDEBUG=true"}
    {"Name": "DB_PASSWORD", "Value": "§"}
    password: §
    apiKey: '§' # staging
    client-key-data: §
    - name: API_TOKEN⏎  value: §
    token: >-⏎  §
    <password>§</password>
    <vendorToken>⏎  §⏎</vendorToken>
    <add key="ClearTextPassword" value="§" />
    <entry key="db.password">§</entry>
    <key>ApiKey</key>⏎<string>§</string>
    const apiKey: string = "§";
    var vendorToken string = `§`
    vendorKey := "§"
    'secret_key' => '§',
    config["api_key"] = b"§"
    System.setProperty("VENDOR_TOKEN", "§")
    user.setPassword("§")
    connect(host="db", passwd="§")
    if password == "§":
    vendor_api = "§"
    get(url, auth=("me", "§"))
    char api_key[] = "§";
    api_key: Optional[str] = "§"
    process.env.API_KEY || "§"
    VENDOR_TOKEN += "§"
    vendor_token,§,2
    | api_key | § |
    **API key:** §
    Cookie: sessionid=§
    data:⏎  a: open⏎---⏎data:⏎  database: §⏎kind: Secret
    tool --api-key § --verbose
    tool --password=§
    mysql -u root -p§ shop
    curl -u admin:§ https://example.org
    sshpass -p '§' ssh host
    docker login -u me -p §
    aws configure set aws_secret_access_key §
    curl -H "authorization: bearer §"
    Authorization: Basic §
    Authorization: token §
    X-Api-Key: §
    Endpoint=sb://bus.example/;AccountKey=§;Suffix=core
    Server=db;User Id=sa;Password=§;
    redis://:§@cache:6379
    https://§@example.org/repo.git
    machine example.org login me password §
    CREATE USER app IDENTIFIED BY '§';
"""
WEAK = [
    ("DB_PASSWORD=§", "letmein"),
    ("A=1\nDB_PASSWORD=§\r\nB=2", "ab(c]9;x>z"),
    ("password: §", "changeme"),
    ("password = §", "hunter2"),
    ('"password": "§"', "correct horse battery staple"),
    ('password = "§" # old', r"p\"ss wörd!"),
    ("Password=§;", "P@ssw0rd!"),
    ("<password>§</password>", "Summer"),
    ("POSTGRES_PASSWORD: §", "mysecretpassword"),
    ('api_key = "§"', "not-so-random"),
    ("postgres://app:§@db/app", "p@ss"),
]
ORDINARY = """
    token = client.token
    password = getpass.getpass("Password: ")
    self.api_key = api_key
    connect(user=user, password=password, token=args.token)
    def login(password: str, token: Optional[str] = None):
    const { token } = await response.json(); secret: process.env.APP_SECRET,
    password: newPassword,
    let api_key: String = read_key()?;
    secret: bytes32
    TOKEN=$CI_JOB_TOKEN DB_PASSWORD=${DB_PASSWORD} SECRET=$(cat secret)
    password: ${{ secrets.PASSWORD }}
    "password": "Enter your password"
    API_KEY=your_key_here
    PWD=/home/me OLDPWD=/tmp
    private_key: /etc/ssl/site.pem
    token_url = "https://example.org/oauth2/token"
    max_tokens: 100000
    eos_token = "<|endoftext|>"
    --- PASS: TestParse2 (0.00s)
    usage: tool [--password PASSWORD] [--api-key API_KEY]
    The --token option takes a bearer token from the keyring.
    task-runner-configuration sk-learn-compatible-estimator hf_hub_download npm_config_registry
    commit 3f786850e387550fdab836ed7e6dc881de23001b
    toolu_01A9q7Xk2mZp4Rw8sT1vB3nC cus_Qx7Lm2Pz9RtK4w test_ParsesUtf8AndBase64InHttp2Frames_v2
    cache_key = "3f786850e387550fdab836ed7e6dc881"
    public_key: 3f786850e387550fdab836ed7e6dc881
    postgres://app:${DB_PASSWORD}@db/app http://localhost:8080/@me
    if pem.startswith("-----BEGIN PRIVATE KEY-----") and "-----END PRIVATE KEY-----" in pem:
    DB_PASSWORD=[masked]
"""


@pytest.fixture(scope="module")
def mask():
    with Monty() as pool, pool.checkout() as session:
        session.feed_run(SOURCE)
        yield lambda text: session.feed_run("mask(text)", inputs={"text": text})


def make(template, seed=0):
    chooser = random.Random(f"{template}{seed}")
    return re.sub(
        r"\{(\w)(\d+)\}",
        lambda slot: "".join(chooser.choices(ALPHABETS[slot[1]], k=int(slot[2]))),
        template,
    )


def lines(table):
    return [line.strip().replace("⏎", "\n") for line in table.strip().splitlines()]


def leaks(mask, cases):
    """The cases in which anything but the secret, and all of it, was masked."""
    texts = ((form.replace("§", secret), form.replace("§", "[masked]")) for form, secret in cases)
    return [(text, got) for text, wanted in texts if (got := mask(text)) != wanted]


def test_tokens_are_masked_by_their_form_alone(mask):
    cases = [(form, make(token, form)) for token in TOKENS.split() for form in SURROUNDINGS]
    assert leaks(mask, cases) == []


def test_labelled_values_are_masked(mask):
    shapes = ["{h32}", "{a40}", "{l24}", UUID, "{a300}"]
    cases = [(form, make(shape, form)) for form in lines(LABELLED) for shape in shapes]
    assert leaks(mask, cases + WEAK) == []


def test_ordinary_text_is_left_alone(mask):
    assert [line for line in lines(ORDINARY) if mask(line) != line] == []


def test_a_private_key_is_masked_whole_or_cut(mask):
    body = [make("{b64}", number) for number in range(5)]
    begin, end = (f"-----{side} OPENSSH PRIVATE KEY-----" for side in ("BEGIN", "END"))
    for between in ("\n", "\r\n", "\\n", '\\n" +\n  "'):
        assert mask(f"a {between.join([begin, *body, end])} b") == "a [masked] b"
        for cut in ([begin, *body], [*body, end]):
            masked = mask(f"before\n{between.join(cut)}\nafter")
            assert not any(line[:20] in masked for line in body)
            assert masked.startswith("before\n") and masked.endswith("\nafter")
    public = "\n".join([begin, *body, end]).replace("OPENSSH PRIVATE", "PUBLIC")
    assert mask(public) == public


def test_the_standard_library_is_all_but_unchanged(mask):
    root = Path(sysconfig.get_path("stdlib"))
    files = [path for path in root.rglob("*.py") if "site-packages" not in path.parts]
    total = changed = 0
    for path in files:
        text = path.read_text(errors="replace")
        kept = set(mask(text).splitlines())
        total += text.count("\n")
        changed += sum(line not in kept for line in text.splitlines())
    assert total > 100_000
    assert changed * 10_000 < total


PIECES = [
    "password",
    "Token",
    "_key",
    "=",
    ": ",
    '"',
    "\\",
    "'",
    " ",
    "\n",
    "é",
    "İ",
    "😀",
    "/",
    "$",
]
PIECES += ["<", ">", "(", "{", "}", ".", "sk-", "a1B2c3D4e5F6", "://", "@", "b", "value", "--", ","]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_keeps_all_but_what_is_masked(mask, text):
    kept = mask(text).split("[masked]")
    assert re.fullmatch(".+".join(map(re.escape, kept)), text, re.DOTALL)


def test_the_guard_passes_its_own_cases(mm):
    done = mm.ctl("hook", "test", mm.agent(include=["mm:secrets"]), status=0)
    assert "13 passed" in done.stdout


def test_no_model_and_no_store_gets_a_secret(mm, model):
    typed, printed, written, answered = (make("ghp_{a36}", seed) for seed in range(4))
    mm.write("notes.txt", printed[::-1])  # undo keeps a copy of the project's files
    mm.agent("expert")
    callees = {"expert": {"path": "expert.yaml"}}
    agent = mm.agent(include=["mm:secrets"], yolo=True, mmConfigs=callees)
    model.say(call("bash", command="rev notes.txt"), ask("expert", written), "Done.")
    model.say(answered, to="expert")
    mm.run(agent, "-p", f"Try {typed}", status=0)
    assert [request.last for request in model.requests] == ["Try [masked]"] + ["[masked]"] * 3
    assert mm.stored(typed.encode()) == mm.stored(printed.encode()) == []
