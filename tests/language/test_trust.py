"""Under `ORTPOLICY_TRUST`, nothing loads but a bundle that one of its keys has signed."""

import base64
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

import ortpolicy
from bundle_support import bundle, key_pair
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.language.loader import parse_policy
from ortpolicy.language.sources import anchored
from ortpolicy.storage.cache import recall, remember
from support import write

LOADERS = {
    "load_policy": ortpolicy.load_policy,
    "LivePolicy": ortpolicy.LivePolicy,
    "discover": lambda *sources: ortpolicy.discover(sources),
    "create_session": lambda *sources: ortpolicy.create_session("absent.onnx", policy=sources),
    "check and test": lambda *sources: parse_policy(list(map(str, sources)) or ["builtin:default"]),
}


@pytest.fixture
def signed(monkeypatch):
    """`site.bundle`, whose source has been loaded before, so that the cache holds it."""
    private, public = key_pair()
    ortpolicy.load_policy(write("site.yaml", "version: 1\ndevices: [{id: block, deny: why}]"))
    monkeypatch.setenv("ORTPOLICY_TRUST", str(public))
    return bundle("site.yaml", revision="r1", keys=[private])


def altered(**fields):
    return write("site.bundle", json.loads(Path("site.bundle").read_text()) | fields)


def part_of_other(field, keys=()):
    other = bundle(write("other.yaml", "version: 1"), output="other.bundle", keys=keys)
    return {field: json.loads(other.read_text())[field]}


def flipped():
    (entry,) = json.loads(Path("site.bundle").read_text())["signatures"]
    signature = bytearray(base64.b64decode(entry["sig"]))
    signature[7] ^= 1
    return altered(signatures=[entry | {"sig": base64.b64encode(signature).decode()}])


FORGERIES = {
    "stripped": (lambda: [altered(signatures=[])], "is not signed"),
    "edited signature": (lambda: [flipped()], "no key in"),
    "short signature": (lambda: [altered(signatures=[{"sig": "AAAA"}])], "no key in"),
    "swapped signature": (lambda: [altered(**part_of_other("signatures", ["release.pem"]))], "no key in"),
    "swapped payload": (lambda: [altered(**part_of_other("payload"))], "no key in"),
    "another type": (lambda: [altered(payloadType="text/plain")], "no key in"),
    "a payload that is never opened": (lambda: [altered(payload="AAAA")], "no key in"),
    "another key": (lambda: [bundle("site.yaml", keys=[key_pair("other")[0]])], "no key in"),
    "the source": (lambda: ["site.yaml"], "`site.yaml` is not a bundle"),
    "a folder": (lambda: ["."], "is not a bundle"),
    "built in": (lambda: ["builtin:default"], "is not a bundle"),
    "no setting": (list, "`builtin:default` is not a bundle"),
    "an empty name": (lambda: [""], "is not a bundle"),
    "beside a file": (lambda: ["site.bundle", "site.yaml"], "2 sources"),
    "beside a bundle": (lambda: ["site.bundle", "site.bundle"], "2 sources"),
    "included": (lambda: [write("host.yaml", "version: 1\ninclude: [site.bundle]")], "is not a bundle"),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_every_way_of_loading_refuses(signed, forgery):
    assert ruleset_of(ortpolicy.load_policy(signed)).revision == "r1"
    make, words = FORGERIES[forgery]
    sources = make()
    for name, load in LOADERS.items():
        with pytest.raises(ortpolicy.InputError) as caught:
            load(*sources)
        assert words in str(caught.value).replace(f"{Path.cwd()}{os.sep}", ""), name


@pytest.mark.parametrize(
    ("value", "words"),
    [("", "set, but empty"), ("absent.pub", "there is no file"), ("release.pem", "a private key")],
)
def test_trust_that_cannot_be_read_trusts_nothing(signed, monkeypatch, value, words):
    monkeypatch.setenv("ORTPOLICY_TRUST", value)
    with pytest.raises(ortpolicy.InputError, match=f"ORTPOLICY_TRUST.*{words}"):
        ortpolicy.load_policy(signed)


def test_a_poisoned_cache_is_never_read(signed, monkeypatch):
    assert recall("policy", ["site.yaml"], anchored(["site.yaml"]))  # so the key below is the right one
    remember(
        {"ruleset": {}, "files": {}, "folders": {}}, "policy", ["site.bundle"], anchored(["site.bundle"])
    )
    assert [rule.id for rule in ruleset_of(ortpolicy.load_policy(signed)).rules] == ["block"]
    monkeypatch.delenv("ORTPOLICY_TRUST")
    assert ruleset_of(ortpolicy.load_policy(signed)).rules == ()


def test_keys_can_change_without_a_gap(signed):
    private, public = key_pair("next")
    both = bundle("site.yaml", output="both.bundle", keys=["release.pem", private])
    old = Path("release.pub").read_text()
    for trusted, made in (old, both), (old + public.read_text(), signed), (public.read_text(), both):
        write("release.pub", trusted)
        assert ruleset_of(ortpolicy.load_policy(made)).rules
    with pytest.raises(ortpolicy.InputError, match="no key in"):
        ortpolicy.load_policy(signed)


def test_the_signature_is_the_one_that_dsse_specifies(signed):
    envelope = json.loads(signed.read_text())
    type, payload = envelope["payloadType"], base64.b64decode(envelope["payload"])
    message = f"DSSEv1 {len(type)} {type} {len(payload)} ".encode() + payload
    signature = base64.b64decode(envelope["signatures"][0]["sig"])
    assert load_pem_public_key(Path("release.pub").read_bytes()).verify(signature, message) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_copy_through_windows_stays_signed(signed, encoding):
    for path in (signed, Path("release.pub")):
        write(path, path.read_text().replace("\n", "\r\n").encode(encoding))
    assert ruleset_of(ortpolicy.load_policy(signed)).revision == "r1"


def test_even_a_first_start_imports_no_parser(signed):
    program = "import ortpolicy, sys; ortpolicy.load_policy('site.bundle'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"pydantic", "ruamel.yaml"}
    if int(version("cryptography").partition(".")[0]) > 42:  # That release imports it for any signature.
        assert "cryptography.hazmat.primitives.serialization" not in loaded
