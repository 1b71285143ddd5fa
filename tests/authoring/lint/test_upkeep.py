"""Reviews that are due, and paths that lead nowhere."""

from lint_support import denies, messages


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
