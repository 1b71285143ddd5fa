"""`ortpolicy bundle` puts a whole policy into one signed file."""

from __future__ import annotations

from pathlib import Path

import click

from ..authoring.bundling import lack_of_defaults, make_bundle
from ..engine.policy import Policy
from ..engine.text import counted, printable
from ..storage.keys import read_private_key
from .flags import PATH, json_flag
from .output import show, show_json, warn

_REVISION = 200  # A revision may have this many characters, since it is in every event and record.


def _revision(text: str) -> str:
    if not text.strip():
        raise click.BadParameter("it is empty; is a variable not set?")
    if not text.strip().isprintable() or len(text) > _REVISION:
        raise click.BadParameter(f"it must be one line of up to {_REVISION} characters")
    return text.strip()


@click.command("bundle")
@click.argument("sources", metavar="POLICY...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("-o", "--output", required=True, type=PATH, metavar="FILE", help="The bundle to write.")
@click.option("--revision", type=_revision, metavar="TEXT", help="Names this release in events and records.")
@click.option(
    "--key",
    "key_files",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="Sign with this Ed25519 private key; repeat it while you change keys. [default: do not sign]",
)
@json_flag
def command(
    sources: tuple[str, ...], output: Path, revision: str | None, key_files: tuple[Path, ...], as_json: bool
) -> None:
    """Put a whole policy into one file, and sign it.

    Several POLICY arguments make one policy, in which the earlier wins. The bundle holds the includes,
    tables, built-in rules and catalog, and works wherever a policy does.
    Where $ORTPOLICY_TRUST names a file of public keys, nothing loads but a bundle that one of them signed.

    \b
    Example:
      ortpolicy bundle site.yaml --revision "$GIT_SHA" --key release.pem -o site.bundle
    """
    keys = [read_private_key(path) for path in key_files]
    ruleset = make_bundle(sources, output, revision, keys)
    if lack := lack_of_defaults(ruleset):
        warn([lack])
    digest, signers = Policy(ruleset).digest, [key.public.id for key in keys]
    if as_json:
        summary = {"policy_digest": digest, "revision": ruleset.revision, "signed_by": signers}
        show_json({"version": 1, "kind": "bundle", "path": str(output), **summary})
        return
    facts = (
        counted(len(ruleset.rules), "rule"),
        f"digest {digest[:16]}",
        ruleset.revision and f"revision {ruleset.revision}",
        f"signed by {' and '.join(signers)}" if signers else "not signed",
    )
    show(printable(f"{output}: {', '.join(filter(None, facts))}"))
