"""Ranking rules that rank nothing, or not as they seem to."""

from datetime import date

import pytest

from lint_support import denies, findings, messages
from ortpolicy.authoring.lint.checker import check
from support import write


def test_ranking_rules_that_cannot_change_a_ranking():
    rules = """
    devices:
      - {id: wide, when: {device.arch: {prefix: gfx11}}, prefer: why}
      - {id: narrow, when: {device.arch: {prefix: gfx117}}, prefer: why}
      - {id: again, when: {device.arch: {prefix: gfx11}}, avoid: why}
      - {id: everything, when: {host.os: linux}, prefer: why}
      - {id: denied, when: {device.type: npu, device.vendor: amd}, prefer: why}
      - {id: sorted, order: {device.type: [gpu, npu, gpu]}}
      - {id: no-npu, when: {device.type: npu}, deny: why}
    """
    assert messages(rules) == [
        "shadowed: rule `again` is shadowed by `wide` (site.yaml:4)",
        "ranks-nothing: rule `everything` matches all candidates or none, so it ranks nothing",
        "shadowed: rule `denied` is shadowed by `no-npu` (site.yaml:10)",
        "shadowed: entry 3 of `sorted` is shadowed by entry 1",
    ]


@pytest.mark.parametrize(
    "layer",
    [denies("{device.type: npu}"), "options: [{id: a, probe: true}]", "catalog: {XExecutionProvider: {}}"],
)
def test_a_layer_need_not_rank_but_a_whole_policy_must(layer):
    assert [each.partition(":")[0] for each in messages(layer, include="")] == ["no-defaults"]
    other = write("other.yaml", "version: 1")
    for sources in (["site.yaml", str(other)], [str(other)]):
        assert [each.code for each in check(sources, date.min)] == ["ranks-nothing", "no-defaults"]


@pytest.mark.parametrize(
    ("order", "meant"),
    [
        ("model.metadata.version: highest", "`newest`"),
        ("host.labels.tier: lowest", "`oldest`"),
        ("model.metadata.version: newest", None),
        ("device.pci: lowest", None),
        ("device.driver: highest", None),
        ("device.ordinal: lowest", None),
    ],
)
def test_text_that_is_sorted_by_the_alphabet(order, meant):
    found = findings(f"variants: [{{id: a, order: {{{order}}}}}]")
    assert [(each.code, meant in each.diagnostic.help) for each in found] == [("text-order", True)] * bool(
        meant
    )


def test_one_order_by_version_shadows_another_but_not_one_by_the_alphabet():
    rules = "variants:\n" + "".join(
        f"- {{id: {how}, order: {{device.id: {how}}}}}\n" for how in ("newest", "oldest", "lowest")
    )
    assert messages(rules) == ["shadowed: rule `oldest` is shadowed by `newest` (site.yaml:4)"]
