"""Three general policy engines do AMD's routing here. Each takes a flat request, and gives the backend."""

import json

import cedarpy
import opa_eval
import zen

REGO = """
package routing
import rego.v1

measured := [data.table[prefix][input.key] | some n in data.lengths; prefix := substring(input.arch, 0, n)]

backend := "directx" if { input.os == "windows"; lower(input.framework) == "webnn" }
else := measured[0] if count(measured) > 0
else := "hip" if { startswith(input.arch, "gfx1151"); lower(input.family) == "llm" }
else := "directx" if { input.os == "windows"; startswith(input.arch, "gfx117") }
else := "migraphx" if strings.any_prefix_match(input.arch, ["gfx11", "gfx12"])
else := "directx" if input.os == "windows"
else := "migraphx"
"""

# These rules surround the table. Each tests arch (a prefix), key, framework and family, and gives a backend.
FIRST = [("", "", "webnn", "", "directx")]
LAST = [
    ("gfx1151", "", "", "llm", "hip"),
    ("gfx117", "", "", "", "directx"),
    ("gfx11", "", "", "", "migraphx"),
    ("gfx12", "", "", "", "migraphx"),
    ("", "", "", "", "directx"),
]
FIELDS = ("arch", "key", "framework", "family")


def opa(folder, rows):
    """Give it the table as indexed data."""
    table = {}
    for arch, key, backend in rows:
        table.setdefault(arch, {})[key] = backend
    (folder / "routing.rego").write_text(REGO)
    data = json.dumps({"table": table, "lengths": sorted({len(arch) for arch in table})})
    engine = opa_eval.OpaEval(str(folder / "routing.rego"), data_json=data, query="data.routing.backend")
    return lambda request: engine.evaluate_parsed(json.dumps(request))


def _rules(rows):
    return [*FIRST, *((arch, key, "", "", backend) for arch, key, backend in rows), *LAST]


def zen_engine(rows, *, trace):
    """Give it a decision table, in which the first hit wins."""

    def rule(number, arch, *cells):
        tests = [arch and f'startsWith($, "{arch}")', *(cell and f'"{cell}"' for cell in cells)]
        return {"_id": str(number), **dict(zip((*FIELDS, "backend"), tests, strict=True))}

    table = {
        "hitPolicy": "first",
        "inputs": [
            {"id": name, "name": name, "field": name} for name in ("key", "arch", "framework", "family")
        ],
        "outputs": [{"id": "backend", "name": "backend", "field": "backend"}],
        "rules": [rule(number, *cells) for number, cells in enumerate(_rules(rows))],
    }
    nodes = [
        {"id": "in", "name": "in", "type": "inputNode"},
        {"id": "table", "name": "table", "type": "decisionTableNode", "content": table},
        {"id": "out", "name": "out", "type": "outputNode"},
    ]
    edges = [{"id": a, "sourceId": a, "targetId": b} for a, b in (("in", "table"), ("table", "out"))]
    decision = zen.ZenEngine().create_decision(json.dumps({"nodes": nodes, "edges": edges}))
    return lambda request: decision.evaluate(request, {"trace": trace})["result"]["backend"]


def cedar(rows):
    """Make each rule a `permit`. Cedar only permits, so the first policy that matched gives the backend."""
    rules = _rules(rows)

    def permit(arch, *cells):
        equal = (f'context.{name} == "{cell}"' for name, cell in zip(FIELDS[1:], cells, strict=False) if cell)
        tests = " && ".join([*equal, f'context.arch like "{arch}*"'])
        return f"permit(principal, action, resource) when {{ {tests} }};"

    policies = cedarpy.PolicySet.from_str("\n".join(permit(*rule) for rule in rules))
    who = {"principal": 'P::"p"', "action": 'Action::"route"', "resource": 'R::"r"'}

    def route(request):
        matched = cedarpy.is_authorized(who | {"context": request}, policies, []).diagnostics.reasons
        return rules[min(int(name.removeprefix("policy")) for name in matched)][-1]

    return route
