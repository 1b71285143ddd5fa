"""Do a prepared model and its source agree to the bit, on ONNX's backend tests?

    python benchmarks/prepared_answers.py [--data DIR] [--every N]

`--data` is as for `right_answers.py`. Those cases take their weights as inputs, which leaves nothing to pack
or to fold, so each also runs with all inputs but the first made constant. Exits 1 if any differs.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from common import print_table, scratch
from right_answers import cases

RULES = "version: 1\ncatalog: {openvino: {plugin: {search: []}}}\noptions: [{id: at-once, compile: true}]"
OUTCOMES = EQUAL, SOURCE, DIFFERENT = "equal to the bit", "built from the source", "different"


def bits(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    return list(map(bits, value)) if isinstance(value, list) else value


def with_constants(content, inputs):
    """Return the model with the inputs after its first as weights, and that first one; or None."""
    import onnx

    model = onnx.load_from_string(content)
    if len(inputs) < 2 or model.ir_version < 4 or not all(isinstance(each, np.ndarray) for each in inputs):
        return None
    for wire, value in zip(model.graph.input[1:], inputs[1:], strict=False):
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, wire.name))
    del model.graph.input[1:]
    return model.SerializeToString(), inputs[:1]


def outcome(policy, inventory, path, inputs):
    """Return None for a case that plain ONNX Runtime does not run, or answers differently each time."""
    import onnxruntime

    import ortpolicy

    def answer(session):
        names = (wire.name for wire in session.get_inputs())
        return bits(session.run(None, dict(zip(names, inputs, strict=True))))

    try:
        plain = onnxruntime.InferenceSession(path)
        if (expected := answer(plain)) != answer(plain):
            return None
    except Exception:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
        return None
    applied = ortpolicy.apply(policy.decide(inventory, ortpolicy.load_model(path)))
    if answer(applied.session) != expected:
        return DIFFERENT
    if not (note := applied.attempts[0].notes[0]).startswith("loaded from source"):
        return EQUAL
    print(f"{path.stem}: {note[:300]}", file=sys.stderr)
    return SOURCE


def main(folder):
    import onnxruntime

    import ortpolicy

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--every", type=int, default=1)
    flags = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    (folder / "rules.yaml").write_text(RULES)
    policy = ortpolicy.load_policy(folder / "rules.yaml")
    inventory, counts = ortpolicy.discover(policy), {"as they are": Counter(), "with constants": Counter()}
    for name, (content, inputs, _) in sorted(cases(flags.data).items())[:: flags.every]:
        forms = (content, inputs), with_constants(content, inputs)
        for (form, counted), case in zip(counts.items(), forms, strict=True):
            if case is not None:
                (path := folder / f"{name}.onnx").write_bytes(case[0])
                counted[result := outcome(policy, inventory, path, case[1])] += 1
                path.unlink()
                if result == DIFFERENT:
                    print(f"{name}, {form}, differs", file=sys.stderr)
    rows = [[form, *(f"{counted[each]:,}" for each in OUTCOMES)] for form, counted in counts.items()]
    print_table([f"Cases, ONNX Runtime {onnxruntime.__version__}", *OUTCOMES], rows)
    return any(counted[DIFFERENT] for counted in counts.values())


if __name__ == "__main__":
    with scratch() as folder:
        sys.exit(main(folder))
