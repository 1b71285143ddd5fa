"""An audit log stores the inputs of a decision with their secrets masked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from . import templates
from .facts import CONTEXT
from .masking import MASK, Masked, is_secret, mask, mask_at
from .model import Model, redact_variant
from .plan import Plan
from .request import Request
from .rules import Rule, Ruleset, Setting

_SHORTEST = 4  # To replace shorter text would garble a message, and give the text away.


def redact_request(request: Request, ruleset: Ruleset) -> Request:
    if request.context:
        hidden = dict.fromkeys(request.context.keys() & _secret_context(ruleset), MASK)
        request = replace(request, context={**request.context, **hidden})
    if (caller := request.caller) is None:
        return request
    providers = tuple(replace(each, options=mask("", each.options)) for each in caller.providers)
    return replace(request, caller=replace(caller, providers=providers, config=mask("", caller.config)))


def redact_ruleset(ruleset: Ruleset) -> Ruleset:
    context = dict(ruleset.context)
    for name in _secret_context(ruleset):
        context[name] = replace(context[name], default=context[name].default and MASK)
    options, models = (tuple(map(_rule, rules)) for rules in (ruleset.options, ruleset.models))
    return replace(ruleset, context=context, options=options, models=models)


def redact_model(model: Model) -> Model:
    return replace(model, variants=tuple(map(redact_variant, model.variants)))


def redact_text(text: str, plan: Plan) -> str:
    """Mask a plan's secrets in a message, since an EP's error may quote its options."""
    sections = (plan.config, plan.env, plan.run_options, *(each.options for each in plan.providers))
    for value in (value for section in sections for value in section.values()):
        if type(value) is Masked and len(value) >= _SHORTEST:
            text = text.replace(value, value.mask)
    return text


def _rule(rule: Rule) -> Rule:
    if rule.supply and rule.supply.bundled:
        return replace(rule, supply=replace(rule.supply, bundled=redact_model(rule.supply.bundled)))
    return rule.with_settings(lambda each: replace(each, value=mask_setting(each)))


def mask_setting(setting: Setting) -> Any:
    """Mask a rule's value. One that is only a template stays: it says when the option is left out."""
    return setting.value if templates.is_placeholder(setting.value) else mask_at(setting.key, setting.value)


def _secret_context(ruleset: Ruleset) -> set[str]:
    """Return the keys of free text that are named as secrets are, or that fill a secret option."""
    free = {name for name, key in ruleset.context.items() if key.type == "text" and not key.values}
    settings = (each for rule in ruleset.options if free for each in rule.all_settings())
    secrets = (each.value for each in settings if any(map(is_secret, each.key)))
    filling = {name for value in secrets for name in templates.names(value)}
    return {name for name in free if is_secret(name) or CONTEXT + name in filling}
