"""Governed programs on a machine with plugin EPs. Each runs in its own process."""

import json

import standin
from audit_support import audit, records
from program_support import CPU_EP, app, applied, caller, governed, plain, said, site
from support import onnx_file, policy

PREFER_GPU = "devices: [{id: gpu, when: {device.type: gpu}, prefer: it is quicker}]\n"
RELU = [0, 2, 0, 4]


def two_cards(stand_in, **details):
    cards = [standin.gpu(metadata={"pci_bus_id": f"0000:4{n}:00.0"}) for n in "12"]
    return stand_in(devices=[*cards, standin.npu()], **details)


def test_with_no_rules_a_program_sees_and_does_what_it_would_alone(stand_in):
    site(ep := stand_in())
    onnx_file()
    script = app("""
        from onnxruntime import get_available_providers
        for _ in range(2):  # the plugin is loaded at the first session
            session = ort.InferenceSession("model.onnx", providers=get_available_providers())
            say(get_available_providers(), [device.ep_name for device in ort.get_ep_devices()])
            say(session.get_providers(), session.get_provider_options(), session._model_path)
        options = ort.SessionOptions()
        options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
        say(ort.InferenceSession("model.onnx", options).get_providers())
    """)
    result = governed(script)
    # The DirectML wheel also offers its EP where that has no device, which is worth a warning.
    warnings = [line for line in result.stderr.splitlines() if "DmlExecutionProvider" not in line]
    assert (said(result), warnings) == (said(plain(script)), [])
    assert ([record["ep"] for record in applied()], ep.sessions()) == ([CPU_EP] * 3, [])


def test_a_rule_moves_a_program_unseen_and_outranks_set_providers(stand_in):
    site(ep := stand_in(), rules=PREFER_GPU)
    onnx_file()
    script = app("""
        session = ort.InferenceSession("model.onnx", providers=[CPU])
        session.set_providers(session.get_providers())
        binding = session.io_binding()
        binding.bind_cpu_input("x", X["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        say(session.get_providers(), binding.copy_outputs_to_cpu()[0].tolist())
    """)
    result = governed(script, "--explain")
    assert said(result) == [[[CPU_EP], RELU]]
    assert ([record["ep"] for record in applied()], len(ep.sessions())) == ([ep.name] * 2, 2)
    assert result.stderr.count("behind on `gpu`") == 2


def test_a_program_gets_a_plugin_whose_path_the_rules_give_only_if_it_names_it(stand_in):
    site(ep := stand_in())
    onnx_file()
    script = app(f"""
        say(ort.InferenceSession("model.onnx").get_providers())
        say(ort.InferenceSession("model.onnx", providers=[({ep.name!r}, {{"k": 1}})]).get_providers())
    """)
    result = governed(script)
    assert (said(result), result.stderr) == ([[[CPU_EP]], [[ep.name, CPU_EP]]], "")
    assert [session.options for session in ep.sessions()] == [{"k": "1"}]


def test_a_program_that_loads_the_plugin_itself_gets_the_devices_that_it_would_alone(stand_in):
    ep = two_cards(stand_in)
    onnx_file()
    script = app(f"""
        Policy = ort.OrtExecutionProviderDevicePolicy
        def mine(): return [device for device in ort.get_ep_devices() if device.ep_name == {ep.name!r}]
        def build(method, *arguments):
            getattr(options := ort.SessionOptions(), method)(*arguments)
            say(ort.InferenceSession("model.onnx", options).get_providers())

        ort.InferenceSession("model.onnx", providers=[CPU])
        for _ in range(2):
            say(len(mine()))
            ort.register_execution_provider_library({ep.name!r}, {str(ep.path)!r})
            say(len(mine()), {ep.name!r} in ort.get_available_providers())
            build("add_provider_for_devices", mine()[1:2], {{"k": "v"}})
            build("add_provider_for_devices", mine()[:2], {{}})
            build("set_provider_selection_policy", Policy.PREFER_NPU)
            build("set_provider_selection_policy", Policy.PREFER_CPU)
            build("set_provider_selection_policy_delegate", lambda devices, *_: [devices[0], devices[-1]])
            ort.unregister_execution_provider_library({ep.name!r})
    """)

    def bound(sessions):
        return [([device.index for device in each.devices], each.options) for each in sessions]

    alone, as_asked = said(plain(script)), bound(ep.sessions())
    assert as_asked[:3] == [([1], {"k": "v"}), ([0, 1], {}), ([2], {})]
    for known_to_the_policy in ([ep], []):
        site(*known_to_the_policy)
        before = len(ep.sessions())
        assert said(governed(script)) == alone
        assert bound(ep.sessions()[before:]) == as_asked
    assert audit("replay", "audit").exit_code == 0


def test_workers_spread_over_equal_devices(stand_in):
    site(ep := two_cards(stand_in))
    said(
        governed(
            app(f"ort.InferenceSession({str(onnx_file())!r}, providers=[{ep.name!r}])"),
            "--worker",
            1,
            "--workers",
            2,
        )
    )
    assert [device.index for session in ep.sessions() for device in session.devices] == [1]


def test_a_guard_moves_the_programs_own_object(stand_in):
    rules = PREFER_GPU + "options: [{id: guard, when: {ep.name: {not: cpu}}, guard: true}]"
    site(stand_in(fault="wrong"), rules=rules)
    onnx_file()
    script = app("""
        class Session(ort.InferenceSession):
            def run(self, feed):
                return super().run(None, feed)[0].tolist()

        session = Session("model.onnx", providers=[CPU])
        say(session.run(X), session.run(X), session._model_path, session.get_providers())
    """)
    assert said(governed(script)) == [[RELU, RELU, "model.onnx", [CPU_EP]]]
    assert [record["event"] for record in records() if record["event"] in ("decision", "moved")] == [
        "decision",
        "moved",
    ]


def test_a_probe_spares_the_program_a_crash_and_is_not_itself_governed(stand_in):
    rules = PREFER_GPU + "options: [{id: probe, when: {ep.name: {not: cpu}}, probe: true}]"
    site(stand_in(fault="crash_create"), rules=rules)
    onnx_file()
    result = governed(
        app('say(ort.InferenceSession("model.onnx", providers=[CPU]).run(None, X)[0].tolist())')
    )
    (record,) = applied()
    assert (said(result), record["ep"], record["degraded"]) == ([[RELU]], CPU_EP, True)
    assert "crashed" in result.stderr


def test_a_program_that_turned_fallback_off_gets_onnx_runtimes_error(stand_in):
    site(ep := stand_in(fault="fail_create"))
    onnx_file()
    script = app(f"""
        say(ort.InferenceSession("model.onnx", providers=[{ep.name!r}]).get_providers())
        try:
            ort.InferenceSession("model.onnx", providers=[{ep.name!r}], enable_fallback=0)
        except Exception as error:
            say(type(error).__module__.startswith("ortpolicy"))
    """)
    assert said(governed(script)) == [[[CPU_EP]], [False]]


def test_with_no_rules_a_run_that_fails_ends_as_it_would_alone(stand_in):
    site(ep := stand_in(fault="fail_run"))
    onnx_file()
    script = app(f"""
        ort.register_execution_provider_library({ep.name!r}, {str(ep.path)!r})
        options = ort.SessionOptions()
        options.add_provider_for_devices(ort.get_ep_devices()[-1:], {{}})
        session = ort.InferenceSession("model.onnx", options)
        say(session.get_providers())
        try:
            say(session.run(None, X)[0].tolist(), session.get_providers())
        except Exception as error:
            say(type(error).__name__)
    """)
    alone = said(plain(script))
    assert (alone[0], said(governed(script))) == ([[ep.name, CPU_EP]], alone)


def test_compiling_keeps_the_path_that_the_program_gave(openvino):
    prefer = "devices: [{id: openvino, when: {ep.name: openvino}, prefer: measured}]\n"
    policy(prefer + "options: [{id: compile, compile: true}]", default=True)
    onnx_file()
    script = app("""
        for _ in range(2):
            session = ort.InferenceSession("model.onnx", providers=[CPU])
            say(session._model_path, session.run(None, X)[0].tolist(), ort.get_available_providers())
    """)
    assert said(governed(script)) == said(plain(script))
    notes = [json.dumps(record["notes"]) for record in applied()]
    assert ("compiled" in notes[0], "reused" in notes[1], caller(applied()[0])["package"]) == (
        True,
        True,
        "__main__",
    )
