"""What goes wrong between files, reviews that are due, and paths that lead nowhere."""

from datetime import date

import pytest

from lint_support import denies, findings, messages
from ortpolicy.authoring.lint.checker import check
from support import write


def test_a_disable_of_nothing():
    (found,) = findings("disable: [builtin.threads, {id: builtin.too-smal, when: {host.name: a}}]")
    assert (found.code, found.diagnostic.help) == ("unknown-disable", "did you mean `builtin.too-small`?")


def test_amds_routing_with_no_table_in_front_gets_a_note():
    (found,) = findings("", include="builtin:amdgpu-routing")
    assert (found.code, found.level, found.diagnostic.place) == ("bypassed-table", "note", "site.yaml:2:11")
    table = "model.arch,backend\nllama,hip\n"
    assert findings("backends: [{id: t, table: t.csv}]", table, include="builtin:amdgpu-routing") == []


@pytest.mark.parametrize(
    ("rules", "outranked"),
    [
        (
            "devices: [{id: a, when: {device.type: npu}, prefer: why}, {id: b, order: {device.type: [cpu]}}]",
            True,
        ),
        ("variants: [{id: a, when: {model.precision: int8}, prefer: why}]", True),
        ("options: [{id: a, session: {intra_op_num_threads: 2}}]", True),
        ("options: [{id: a, when: {host.cpus_limited: false}, session: {intra_op_num_threads: 2}}]", False),
        ("options: [{id: a, hints: {batch: 2}}]", False),
        ("devices: [{id: a, when: {device.type: npu}, deny: why}]", False),
    ],
)
def test_a_file_that_sorts_behind_the_include_of_built_in_rules(rules, outranked):
    write("site/base.yaml", "version: 1\ninclude: [builtin:default]")
    team = write("site/team.yaml", f"version: 1\n{rules}")
    for sources in (["site"], ["builtin:default", str(team)]):
        found = [(each.code, each.rule, each.diagnostic.file) for each in check(sources, date.min)]
        assert found == [("behind-builtin", "a", str(team))] * outranked

    write(team, f"version: 1\ninclude: [builtin:default]\n{rules}")  # as the help says
    assert check(["site"], date.min) == []


def test_a_review_is_due_the_day_after_its_date():
    assert messages(
        denies("{host.name: a}, review_by: 2027-06-01", "{host.name: b}, review_by: 2027-05-31")
    ) == ["review-due: rule `r1` was to be reviewed by 2027-05-31"]


def test_models_rules_are_checked_for_shadows_and_for_paths_that_lead_nowhere():
    found = messages("""
        models:
          - {id: tiny, when: {model.name: {prefix: tiny}}, variants_from: siblings, samples: gone.npz}
          - {id: tinier, when: {model.name: tiny2}, variants_from: /opt/only/on/hosts}
          - {id: rest, variants_from: sibling}
    """)
    assert [each.partition(" `")[0] for each in found] == [
        "unreadable: there is no sample",
        "shadowed: rule",
        "unreadable: there is no file",
    ]
