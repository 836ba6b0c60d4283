"""Host rules, address checks and the gate's decisions. Nothing here opens a socket."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmd.network.gate import MAX_ATTEMPTS, MAX_OPEN_QUESTIONS, Gate, HostRefused, Refusal
from mmd.network.hosts import HostPolicy, Reach, Target, parse_rule, parse_target
from mmd.network.zones import Zone, zone_of

PUBLIC, PRIVATE, METADATA = "93.184.215.14", "10.1.2.3", "169.254.169.254"


@pytest.mark.parametrize(
    ("entry", "allowed", "others"),
    [
        (
            "Docs.Example.org",
            "docs.example.org:443 DOCS.example.org.:80",
            "docs.example.org:22 a.docs.example.org:443 docs.example.org.example.com:443",
        ),
        ("example.org:8443", "example.org:8443", "example.org:443"),
        (
            "*.example.com",
            "a.example.com:443 a.b.example.com:80",
            "example.com:443 badexample.com:443 a.example.com:22",
        ),
        ("*.example.com:22", "a.example.com:22", "a.example.com:443"),
        ("*", "example.org:443 example.org:22", "localhost:80 127.0.0.1:80 a.localhost:80"),
        ("localhost:5432", "localhost:5432 127.0.0.1:5432 [::1]:5432", "localhost:80"),
        ("10.1.2.3", "10.1.2.3:80 [::ffff:10.1.2.3]:80", "10.1.2.30:80"),
        ("[2001:db8::1]:8080", "[2001:DB8:0::1]:8080", "[2001:db8::2]:8080"),
    ],
)
def test_what_an_entry_matches(entry, allowed, others):
    policy = HostPolicy([entry])
    assert all(policy.listed(parse_target(each)) for each in allowed.split())
    assert not any(policy.listed(parse_target(each)) for each in others.split())
    assert not any(HostPolicy([]).listed(parse_target(each)) for each in allowed.split())


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("https://example.org", "scheme"),
        ("", "valid host name"),
        ("a b", "valid host name"),
        ("*example.org", r"`\*` can only"),
        ("a.*.org", r"`\*` can only"),
        ("*.", "valid host name"),
        ("*.localhost:80", "domain"),
        ("*.1.2.3.4", "domain"),
        ("localhost", "needs its port"),
        ("127.0.0.2:80", "this machine"),
        ("0.0.0.0:80", "this machine"),
        ("example.org:0", "65535"),
        ("example.org:65536", "65535"),
        ("2001:db8::1", "brackets"),
        ("bücher.example", "xn--"),
    ],
)
def test_a_bad_entry_names_its_cause(entry, cause):
    with pytest.raises(ValueError, match=cause):
        parse_rule(entry)


@pytest.mark.parametrize(
    "host",
    [
        *["127.1", "0x7f000001", "2130706433", "0177.0.0.1", "1.2.3.4.5", "a..b", "a%2eb", "-a.b"],
        *["a\0.example.com", "a\n", "a@b", "a\\b", "\u212a.org", "[fe80::1%eth0]", "[1.2.3.4]"],
        *["a" * 64, "a." * 127 + "a"],
    ],
)
def test_a_name_with_two_readings_is_refused(host):
    with pytest.raises(ValueError, match="it"):
        parse_target(f"{host}:443")


@given(st.lists(st.sampled_from([*"019afxX.:[]-_%@ ", "127", "255", "::", "ffff"])).map("".join))
def test_the_rules_and_the_resolver_read_a_host_alike(host):
    try:
        target = parse_target(host, 443)
    except ValueError:
        return
    assert parse_target(str(target)) == target
    numeric = None
    with suppress(socket.gaierror):
        found = socket.getaddrinfo(target.host, None, flags=socket.AI_NUMERICHOST)
        numeric = ip_address(found[0][4][0])
    assert numeric == target.address


@pytest.mark.parametrize(
    ("zone", "addresses"),
    [
        (Zone.PUBLIC, f"{PUBLIC} 2606:2800::1 ::ffff:{PUBLIC} 64:ff9b::{PUBLIC}"),
        (Zone.PRIVATE, "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 fec0::1 2002:a00:1::"),
        (Zone.SPECIAL, f"{METADATA} ::ffff:{METADATA} fe80::1 224.0.0.1 255.255.255.255"),
        (Zone.SPECIAL, "100.100.100.200 168.63.129.16 fd00:ec2::254 ::127.0.0.1"),
        (Zone.THIS_MACHINE, "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 :: ::1 ::ffff:127.0.0.1"),
        (Zone.THIS_MACHINE, "64:ff9b::127.0.0.1 2002:7f00:1::"),
    ],
)
def test_zones(zone, addresses):
    assert {zone_of(ip_address(each)) for each in addresses.split()} == {zone}


def test_every_ceiling_bounds_the_entries():
    entries = ["a.example.org", "b.example.org", "localhost:1", "localhost:2"]
    policy = HostPolicy(entries, [["*", "localhost:2"], ["a.example.org", "localhost:2"]])
    assert policy.listed(Target("a.example.org", 443)) is Reach.PUBLIC
    assert policy.listed(Target("b.example.org", 443)) is Reach.NONE
    assert policy.forwarded_ports() == [2]
    assert HostPolicy(["*"], [[]]).listed(Target("a.example.org", 443)) is Reach.NONE


class Person:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    async def __call__(self, target):
        self.asked.append(target.rule)
        await asyncio.sleep(0)
        return self.answer


async def decide(gate, authority, addresses=PUBLIC):
    target = parse_target(authority, 443)
    zones = {each: zone_of(each) for each in map(ip_address, addresses.split())}
    try:
        await gate.check_name(target)
        return " ".join(map(str, await gate.choose_addresses(target, zones)))
    except HostRefused:
        return None


@pytest.mark.parametrize(
    ("entries", "ceilings", "host", "addresses", "answer", "result"),
    [
        ([], [], "a.test", PUBLIC, False, Refusal.UNLISTED),
        ([], [], "a.test", PRIVATE, True, PRIVATE),
        ([], [], "a.test", "127.0.0.1", True, Refusal.THIS_MACHINE),
        ([], [], "localhost:22", "127.0.0.1", None, Refusal.THIS_MACHINE),
        (["a.test"], [], "a.test", PRIVATE, None, PRIVATE),
        (["a.test"], [], "a.test", f"127.0.0.1 {PUBLIC} {METADATA}", None, PUBLIC),
        (["a.test"], [], "a.test", "::1", None, Refusal.THIS_MACHINE),
        (["a.test"], [], "a.test", METADATA, None, Refusal.SPECIAL),
        ([METADATA], [], METADATA, METADATA, None, METADATA),
        (["*"], [], "a.test", f"{PRIVATE} {PUBLIC}", None, PUBLIC),
        (["*"], [], "a.test", PRIVATE, False, Refusal.UNLISTED),
        (["*"], [], METADATA, METADATA, False, Refusal.UNLISTED),
        (["*"], [], "127.0.0.2", "127.0.0.2", None, Refusal.THIS_MACHINE),
        (["a.test"], [[]], "a.test", PUBLIC, None, Refusal.CEILING),
        (["a.test"], [["*"]], "a.test", PRIVATE, None, Refusal.CEILING),
        ([], [["*"]], "a.test", PUBLIC, True, PUBLIC),
    ],
)
def test_decisions(entries, ceilings, host, addresses, answer, result):
    """An answer of None means that nobody may be asked."""
    person = Person(answer)
    gate = Gate(HostPolicy(entries, ceilings), person)
    chosen = asyncio.run(decide(gate, host, addresses))
    (attempt,) = gate.take_attempts()
    assert (chosen or attempt.refusal) == result
    assert len(person.asked) == (answer is not None)


def test_a_yes_lasts_and_a_no_lasts_for_one_command():
    async def story():
        person = Person(False)
        gate = Gate(HostPolicy([]), person)
        assert await asyncio.gather(*(decide(gate, "a.test") for _ in range(20))) == [None] * 20
        assert await decide(gate, "a.test:80") is None
        assert [attempt.remedy for attempt in gate.take_attempts()] == ["a.test", "a.test"]
        person.answer = True
        assert await decide(gate, "a.test") == PUBLIC
        gate.take_attempts()
        assert await decide(gate, "a.test:80") == await decide(gate, "a.test:22") == PUBLIC
        assert person.asked == ["a.test", "a.test", "a.test:22"]

    asyncio.run(story())


def test_many_hosts_make_few_questions_and_a_bounded_record():
    async def story():
        person = Person(False)
        gate = Gate(HostPolicy(["*.listed.test"]), person)
        await asyncio.gather(*(decide(gate, f"h{number}.listed.test") for number in range(200)))
        await asyncio.gather(*(decide(gate, f"h{number}.test") for number in range(200)))
        assert len(person.asked) == MAX_OPEN_QUESTIONS
        allowed = [attempt.allowed for attempt in gate.take_attempts()]
        assert allowed == [True] * MAX_ATTEMPTS + [False] * MAX_ATTEMPTS

    asyncio.run(story())
