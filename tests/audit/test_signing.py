"""With Ed25519 keys, an auditor can check a log, but neither forge nor cut it unseen."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import ortpolicy
import support
from audit_support import (
    EVENT,
    FIXTURE,
    FIXTURE_KEY,
    LOG,
    append_many,
    audit,
    key_texts,
    keyring,
    lines,
    records,
)
from ortpolicy.audit.chain import CHECKPOINT, HEAD, START, anchor_line, seal_of, sealed
from ortpolicy.audit.signing import KeyFile
from ortpolicy.audit.verification import verify

FIRST = LOG / "audit-00000001.jsonl"


def signer(text):
    return KeyFile(Path("key"), text).signer


def fault(*keys):
    return verify(LOG, keyring(*keys)).fault.message


@pytest.fixture
def public():
    """Of the key that signed a log of four records."""
    private, public = key_texts()
    append_many(4, key=private)
    return public


def test_a_program_signs_and_an_auditor_checks_with_the_public_key(monkeypatch):
    key_texts()
    with monkeypatch.context() as host:
        host.setenv("ORTPOLICY_AUDIT_KEY_FILE", "host.pem")
        ortpolicy.create_session(support.onnx_file(), ep="cpu", audit=LOG)
    first, *_, last = records()
    assert audit("verify", LOG, "--key-file", "host.pub").stdout.splitlines() == [
        "audit: 3 records, intact and signed",
        f"key {first['key']} signed records 1 to 3",
        f"head {last['hash']}",
    ]
    assert audit("verify", LOG, "--key-file", "host.pem").exit_code == 0
    assert "signatures were not checked" in audit("verify", LOG).stderr
    assert support.schema_errors("audit", first) == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_openssl_checks_a_signature_as_the_manual_describes_it(public):
    record = records()[0]
    support.write("message", f"ortpolicy audit 1 {record['hash']}")
    support.write("signature", bytes.fromhex(record["signature"]))
    command = "openssl pkeyutl -verify -pubin -inkey host.pub -rawin -in message -sigfile signature"
    assert subprocess.run(command.split(), capture_output=True).returncode == 0


def test_an_auditor_cannot_add_a_record(public):
    whole, last, genuine = FIRST.read_bytes(), seal_of(lines()[-1]), records()[-1]
    own = sealed(EVENT, last.link, signer(key_texts("auditor")[0]))
    claimed = own.replace(json.loads(own)["key"].encode(), genuine["key"].encode())
    for line, objection in [
        (sealed(EVENT, last.link, None), "record 5 is not signed"),
        (sealed(EVENT, last.link, public.strip().encode()), "record 5 is not signed with this key"),
        (own, f"record 5 is signed with key {json.loads(own)['key']}, which was not given"),
        (claimed, f"record 5 is not signed with key {genuine['key']}, as it claims"),
    ]:
        FIRST.write_bytes(whole + line)
        assert fault(public) == objection


def test_a_public_key_is_no_secret(public):
    FIRST.write_bytes(sealed(EVENT, START, public.strip().encode()))
    result = verify(LOG, keyring(public))
    assert (result.fault.kind, result.records, result.head) == ("signature", 0, None)


def test_an_auditor_cannot_cut_the_end(public):
    kept = lines()[:2]
    FIRST.write_bytes(b"".join(kept))
    assert fault(public) == "the log is cut short: records 3 to 4 were removed from its end"
    link, others = seal_of(kept[-1]).link, Path("other")
    append_many(2, others, Path("host.pem").read_text(), host="other")
    for head, objection in [
        (kept[-1], "is missing or damaged"),
        (anchor_line(HEAD, link, 1, EVENT["time"], None), "is not signed"),
        (anchor_line(HEAD, link, 1, EVENT["time"], signer(key_texts("auditor")[0])), "which was not given"),
        (others.joinpath(HEAD).read_bytes(), "is not this log's"),
    ]:
        LOG.joinpath(HEAD).write_bytes(head)
        assert objection in fault(public)


def test_a_writer_does_not_hide_a_cut(public):
    private, kept = Path("host.pem").read_text(), b"".join(lines()[:3])
    FIRST.write_bytes(kept + b'{"version":1')
    shutil.copytree(LOG, "headless", ignore=shutil.ignore_patterns(HEAD))
    append_many(1, key=private)
    assert fault(public) == "record 4 was removed"
    append_many(1, Path("headless"), private)
    assert "records may have been cut here" in verify(Path("headless"), keyring(public)).warnings[0]


@pytest.mark.parametrize("disguise", ["another key", "a false head"])
def test_a_cut_shows_whatever_the_writer_took_it_for(public, disguise):
    kept = lines()[:3]
    if disguise == "another key":
        FIRST.write_bytes(b"".join(kept).replace(records()[0]["key"].encode(), b"0" * 16))
        LOG.joinpath(HEAD).unlink()
    else:
        FIRST.write_bytes(b"".join(kept[:2]))
        LOG.joinpath(HEAD).write_bytes(anchor_line(HEAD, seal_of(kept[2]).link, 1, EVENT["time"], None))
    append_many(1, key=Path("host.pem").read_text())
    FIRST.write_bytes(b"".join(kept + FIRST.read_bytes().splitlines(True)[3:]))
    assert "records may have been cut here" in "".join(verify(LOG, keyring(public)).warnings)


def test_an_auditor_cannot_cut_the_start(public):
    _, second, *rest = lines()
    FIRST.write_bytes(b"".join(rest))
    assert fault(public) == "records 1 to 2 were removed"
    for checkpoint, objection in [
        (
            anchor_line(CHECKPOINT, seal_of(second).link, 1, EVENT["time"], None),
            "the checkpoint is not signed",
        ),
        (rest[0], "the checkpoint is damaged"),
        (LOG.joinpath(HEAD).read_bytes(), "the checkpoint is damaged"),
    ]:
        LOG.joinpath(CHECKPOINT).write_bytes(checkpoint)
        assert fault(public) == objection


def test_a_key_is_rotated_by_replacing_it(public):
    new_private, new_public = key_texts("new")
    append_many(2, key=new_private)
    assert fault(public).startswith("record 5 is signed with key")
    assert fault(new_public).startswith("record 1 is signed with key")
    result = verify(LOG, keyring(public + new_public))
    assert (result.signed, result.warnings) == (True, [])
    assert [(use.first, use.last) for use in result.keys] == [(1, 4), (5, 6)]
    append_many(1, key=Path("host.pem").read_text())
    result = audit("verify", LOG, "--key-file", "host.pub", "--key-file", "new.pub")
    assert (result.exit_code, f"key {records()[0]['key']} signs again" in result.stderr) == (0, True)


def test_a_log_that_took_a_pem_file_for_its_secret_verifies_and_is_handed_over_to_that_key():
    private, public = key_texts()
    support.write(FIRST, sealed(EVENT, START, private.strip().encode()))
    assert (verify(LOG, keyring(private)).signed, fault(public)) == (
        True,
        "record 1 is not signed with this key",
    )
    append_many(1, key=private)
    assert (["mac" in each for each in records()], verify(LOG, keyring(public)).signed) == (
        [True, False],
        True,
    )


@pytest.mark.parametrize("forger", ["names the old key", "brings another log's head"])
def test_a_cut_just_before_a_rotation_shows(public, forger):
    kept, old_key = lines()[:2], records()[0]["key"].encode()
    FIRST.write_bytes(b"".join(kept))
    if forger == "names the old key":
        head = anchor_line(HEAD, seal_of(kept[-1]).link, 1, EVENT["time"], signer(key_texts("forger")[0]))
        head = head.replace(json.loads(head)["key"].encode(), old_key)
    else:
        append_many(2, Path("other"), Path("host.pem").read_text(), host="other")
        head = Path("other", HEAD).read_bytes()
    LOG.joinpath(HEAD).write_bytes(head)
    new_private, new_public = key_texts("new")
    append_many(1, key=new_private)
    assert "records may have been cut here" in verify(LOG, keyring(public, new_public)).warnings[0]


def test_an_hmac_log_is_handed_over_by_one_who_has_its_secret():
    shutil.copytree(FIXTURE, LOG)
    private, public = key_texts()
    with pytest.raises(ortpolicy.InputError, match="add that to the end of the secret's file"):
        append_many(1, key=private)
    append_many(1, key=f"{FIXTURE_KEY}\n{private}")
    append_many(1, key=private)
    result = verify(LOG, keyring(public))
    assert (result.signed, result.records, "were signed with HMAC" in result.warnings[0]) == (True, 16, True)
    assert verify(LOG, keyring(public, FIXTURE_KEY)).warnings == []
    with pytest.raises(ortpolicy.InputError, match="this one is an HMAC secret"):
        append_many(1, key=FIXTURE_KEY)


def test_a_writer_cannot_be_tricked_into_vouching_for_forged_records():
    private, public = key_texts()
    forged = sealed(EVENT, START, b"a guess at the secret")
    bait = sealed(EVENT, START, signer(key_texts("forger")[0]))  # of the same hash, and no writer checks it
    support.write(FIRST, bait)
    append_many(1, key=private)
    FIRST.write_bytes(forged + lines()[1])
    assert fault(public) == "record 1 is not signed with this key"


def test_nor_by_a_false_head_at_the_handover():
    (private, public), forged = key_texts(), [sealed(EVENT, START, b"a guess at the secret")]
    forged.append(sealed(EVENT, seal_of(forged[0]).link, b"a guess at the secret"))
    append_many(1, key=FIXTURE_KEY)
    LOG.joinpath(HEAD).write_bytes(anchor_line(HEAD, seal_of(forged[1]).link, 1, EVENT["time"], None))
    append_many(1, key=f"{FIXTURE_KEY}\n{private}")
    FIRST.write_bytes(b"".join(forged))
    assert fault(public) == "record 1 is not signed with this key"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda private, public: public, "this is a public key"),
        (lambda private, public: private[:50], "not an Ed25519 private key"),
        (lambda private, public: private.replace("MC4", "MC5"), "not an Ed25519 private key"),
    ],
)
def test_a_key_that_cannot_sign_is_named(monkeypatch, damage, message):
    monkeypatch.setenv("ORTPOLICY_AUDIT_KEY_FILE", str(support.write("key", damage(*key_texts()))))
    with pytest.raises(ortpolicy.AuditError, match=f"key: .*{message}"):
        ortpolicy.create_session(support.onnx_file(), ep="cpu", audit=LOG)
    assert records() == []
