"""Reading decisions, and making them under `builtin:default`."""

from dataclasses import replace

import ortpolicy
from ortpolicy.engine.policy import ruleset_of
from support import CPU, gpu, machine, model, npu


def ranked(decision, field="device"):
    return [getattr(each, field) for each in decision.candidates if each.rank]


def reasons(decision):
    return {each.device: each.rule for each in decision.candidates}


def default(*devices, variants=(), **request):
    return ortpolicy.load_policy().decide(machine(*devices), model(*variants), **request)


LAPTOP = CPU, gpu(0, discrete=False), gpu(1, discrete=True), npu()


def warned(decision):
    """The warnings, less those that a made-up GPU causes by having no vendor id."""
    return tuple(each for each in decision.warnings if "vendor_id is unknown" not in each)


def first_edition(policy):
    """The policy as it is read back from an audit log of release 0.2.0 or before."""
    return ortpolicy.Policy(replace(ruleset_of(policy), edition=1))
