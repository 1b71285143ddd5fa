"""Time `decide` on a table of AMD's size against general policy engines, which must give the same answers."""

import rivals
import routing
from common import interleaved, print_table, scratch, seconds

import ortpolicy

ROUNDS, BATCH, SLOW_BATCH = 11, 190, 10


def ours(path, *, trace=False):
    policy = ortpolicy.load_policy(path)

    def route(request):
        decision = policy.decide(request.inventory, request.model, context={"framework": request.framework})
        return (not trace or decision.trace) and decision.plan.backend

    return route


def theirs(route):
    return lambda request: route(request.flat)


def main(folder):
    alone, whole = routing.write_policies(folder / "policy", routing.AMD_ROWS)
    rows = list(routing.rows(routing.AMD_ROWS))
    engines = {
        "opa-eval": (theirs(rivals.opa(folder, rows)), BATCH),
        "ortpolicy": (ours(alone), BATCH),
        "ortpolicy, plus `builtin:default`": (ours(whole), BATCH),
        "zen-engine": (theirs(rivals.zen_engine(rows, trace=False)), SLOW_BATCH),
        "cedarpy": (theirs(rivals.cedar(rows)), SLOW_BATCH),
        "zen-engine, traced": (theirs(rivals.zen_engine(rows, trace=True)), SLOW_BATCH),
        "ortpolicy, traced": (ours(alone, trace=True), BATCH),
        "ortpolicy, plus `builtin:default`, traced": (ours(whole, trace=True), BATCH),
    }
    fresh = iter(routing.requests(folder, routing.AMD_ROWS, 100 + ROUNDS * BATCH))
    checked = [next(fresh) for _ in range(100)]
    answers = {name: list(map(route, checked)) for name, (route, _) in engines.items()}
    assert all(each == answers["opa-eval"] for each in answers.values()), answers

    batches = [[next(fresh) for _ in range(BATCH)] for _ in range(ROUNDS)]

    def measure(route, size):
        return lambda number: seconds(list, map(route, batches[number][:size])) / size

    times = interleaved({name: measure(*engine) for name, engine in engines.items()}, ROUNDS)
    print_table(
        ["Engine", "One request", "Against opa-eval", "Against zen-engine, traced"],
        [
            [
                name,
                f"{time * 1e6:,.0f} µs",
                f"{time / times['opa-eval']:,.2f}",
                f"{time / times['zen-engine, traced']:.3f}",
            ]
            for name, time in times.items()
        ],
    )


if __name__ == "__main__":
    with scratch() as folder:
        main(folder)
