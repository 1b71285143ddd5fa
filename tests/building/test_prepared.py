"""Prepared models: when they are made and used, and that nothing about them changes an answer."""

import json
import os
import platform
import re
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

import ortpolicy
import standin
from model_support import matmul, scale_of
from ortpolicy.building import prepared, recipes, room, seals
from ortpolicy.cli import main
from ortpolicy.storage import privacy
from ortpolicy.trials.trial import Trial
from program_support import app, governed, plain, said, site
from program_support import applied as applied_records
from session_support import graph
from support import ROOT, decide_here, write

AT_ONCE = "options: [{id: once, compile: true}]"
NOBODY = 54321
as_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs Linux and root")


@pytest.fixture(autouse=True)
def _lasting_and_large(monkeypatch, tmp_path_factory):
    """The test's folder is not a temporary one, and every model is worth preparing."""
    monkeypatch.setattr(privacy, "_TEMPORARY", ())
    monkeypatch.setattr(privacy, "_TEMPORARY_VARIABLES", ())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("temp")))
    monkeypatch.setattr(prepared, "LARGE_BYTES", 0)


def applied(path="m.onnx", rules="", configure=None):
    return ortpolicy.apply(decide_here(rules=rules, path=path), configure=configure)


def start(path="m.onnx", rules="", configure=None, *, scale=1):
    """Start a service, check its answer, and return its note up to the first path."""
    result = applied(path, rules, configure)
    assert scale_of(result.session) == scale
    return "".join(result.attempts[0].notes).partition(f" {cache()}")[0]


def reused(path="m.onnx", rules="", **more):
    return start(path, rules, **more) == "reused the prepared model"


def cache():
    return Path(os.environ["ORTPOLICY_CACHE"])


def models():
    return sorted(cache().glob("*/prepared/*.onnx"))


def age(seconds, folder=None):
    """Move the last use back, of all entries or of one."""
    for path in (folder or cache()).rglob("*"):
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


def command(*arguments):
    return CliRunner().invoke(main, ["cache", *arguments], catch_exceptions=False)


def test_the_second_build_prepares_and_the_third_reuses():
    matmul("m.onnx")
    assert (start(), models()) == ("", [])
    assert "m.onnx, not yet prepared" in command("list").stdout
    assert [start(), start(), len(models())] == ["prepared", "reused the prepared model", 1]
    assert "m.onnx, prepared" in command("list").stdout


def test_compile_true_prepares_at_once_and_false_never():
    matmul("m.onnx")
    assert start(rules=AT_ONCE) == "prepared"
    assert reused()
    assert [start(rules=AT_ONCE.replace("true", "false")) for _ in range(3)] == [""] * 3


@pytest.mark.parametrize(("seconds", "notes"), [(0, ["", "prepared"]), (60, ["", ""])])
def test_a_small_model_is_prepared_only_if_it_is_slow_to_build(monkeypatch, seconds, notes):
    monkeypatch.setattr(prepared, "LARGE_BYTES", 2**30)
    monkeypatch.setattr(prepared, "SLOW_SECONDS", seconds)
    matmul("m.onnx")
    assert [start(), start()] == notes
    assert len(list(cache().glob("*/ortpolicy.json"))) == (not seconds)


def test_a_trial_neither_prepares_nor_counts_as_a_build():
    plan = decide_here(rules=AT_ONCE, path=matmul("m.onnx")).plan
    assert [Trial(plan).built.notes for _ in range(2)] == [(), ()]
    assert start() == ""


@pytest.mark.filterwarnings("ignore:Specified .providers")
def test_the_program_sees_its_own_model_options_and_nodes():
    text = "g (float[N, 16] x) => (float[N, 16] y) {a = Softmax(x) b = Sigmoid(a) y = Mul(a, b)}"
    model = onnx.load(graph(text, "m.onnx"))
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    onnx.save(model, "m.onnx")

    def shown(result):
        session = result.session
        level, inputs = session.get_session_options().graph_optimization_level, session.get_inputs()
        described = session._model_path, level, inputs[0].shape, session.get_modelmeta().custom_metadata_map
        return (*described, result.attempts[0].nodes, result.attempts[0].providers)

    source, made, again = applied(), applied(), applied()
    assert shown(source) == shown(made) == shown(again)
    assert (again.attempts[0].notes[0][:6], sum(again.attempts[0].nodes.values())) == ("reused", 3)
    assert len(onnx.load(models()[0]).graph.node) == 2
    expected = scale_of(again.session)
    again.session.set_providers(["CPUExecutionProvider"])
    assert scale_of(again.session) == expected


@pytest.mark.parametrize(
    ("settings", "same"),
    [
        ("session: {intra_op_num_threads: 1, enable_cpu_mem_arena: false, log_severity_level: 3}", True),
        ("config: {session.intra_op.allow_spinning: 0}", True),
        ("session: {graph_optimization_level: basic}", False),
        ("session: {disabled_optimizers: [ConstantFolding]}", False),
        ("session: {free_dimensions: {N: 1}}", False),
        ("config: {session.x64quantprecision: 1}", False),
    ],
)
def test_the_key_covers_what_bears_on_the_graph(settings, same):
    start(matmul("m.onnx"), AT_ONCE)
    assert reused(rules=f"options: [{{id: other, {settings}}}]") == same


def test_the_key_covers_what_configure_sets():
    def setting(name, value):
        return lambda options: setattr(options, name, value)

    start(matmul("m.onnx"), AT_ONCE)
    basic = setting("graph_optimization_level", onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC)
    assert reused(configure=setting("intra_op_num_threads", 1))
    assert [reused(configure=basic) for _ in range(3)] == [False, False, True]


def test_cpus_with_other_instruction_sets_share_a_cache(monkeypatch):
    def on(flags):
        monkeypatch.setattr(recipes, "_listed_flags", lambda: flags)
        recipes._cpu.cache_clear()
        try:
            return start(rules=AT_ONCE)[:6]
        finally:
            recipes._cpu.cache_clear()

    matmul("m.onnx")
    assert [on([flag]) for flag in ("avx2", "avx512f") * 2] == ["prepar", "prepar", "reused", "reused"]


def supplying_weights(options):
    options.add_initializer("w", onnxruntime.OrtValue.ortvalue_from_numpy(np.eye(16, dtype="f")))


@pytest.mark.parametrize(
    ("settings", "configure", "why"),
    [
        ("", supplying_weights, "the program calls `add_initializer`"),
        ("", lambda options: setattr(options, "enable_profiling", True), "`enable_profiling` is set"),
        (", session: {enable_profiling: true}", None, "`enable_profiling` is set"),
        (", session: {optimized_model_filepath: own.onnx}", None, "`optimized_model_filepath` is set"),
    ],
)
def test_nothing_is_prepared_for_a_program_that_has_a_hand_in_the_build(settings, configure, why):
    note = start(matmul("m.onnx"), f"options: [{{id: once, compile: true{settings}}}]", configure)
    assert (note, models()) == (f"loaded from source, since {why}", [])


def test_nothing_is_prepared_from_bytes():
    assert ("given as bytes" in start(matmul("m.onnx").read_bytes(), AT_ONCE), models()) == (True, [])


@pytest.mark.parametrize("link", [False, pytest.param(True, marks=pytest.mark.unix)])
def test_a_file_in_a_temporary_folder_takes_compile_true(monkeypatch, link):
    monkeypatch.setattr(privacy, "_TEMPORARY_VARIABLES", ["TMPDIR"])
    monkeypatch.setenv("TMPDIR", str(Path("decrypted").absolute()))
    path = matmul("decrypted/m.onnx")
    if link:
        (path := Path("m.onnx")).symlink_to("decrypted/m.onnx")
    assert ([start(path) for _ in range(3)], list(cache().glob("*/ortpolicy.json"))) == ([""] * 3, [])
    assert start(path, AT_ONCE) == "prepared"


def flipped(path):
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[::-1])


def cut(path):
    path.chmod(0o644)
    os.truncate(path, 9)


def flipped_in_secret(path):
    before = path.stat()
    time.sleep(0.02)
    flipped(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("pattern", ["*.data", "*.onnx", "seal.json"])
@pytest.mark.parametrize("damage", [Path.unlink, flipped, flipped_in_secret, cut])
def test_a_damaged_entry_is_made_again(pattern, damage):
    start(matmul("m.onnx", scale=3), AT_ONCE, scale=3)
    damage(next(models()[0].parent.glob(pattern)))
    assert [start(scale=3), reused(scale=3), len(models())] == ["prepared", True, 1]


def test_a_sealed_entry_that_does_not_load_is_made_again():
    start(matmul("m.onnx"), AT_ONCE)
    folder = models()[0].parent
    facts = seals.read_seal(folder).facts
    seals.write_sealed(folder, lambda path: Path(path).write_bytes(b"no model") and facts)
    assert [start(), reused(), len(models())] == ["prepared", True, 1]


@pytest.mark.unix
def test_no_one_may_write_to_the_files_that_sessions_map():
    before = os.umask(0)
    try:
        start(matmul("m.onnx"), AT_ONCE)
    finally:
        os.umask(before)
    modes = {path.suffix: stat.S_IMODE(path.stat().st_mode) for path in models()[0].parent.iterdir()}
    assert modes == {".onnx": 0o444, ".data": 0o444, ".json": 0o644}


@pytest.mark.parametrize("damage", [flipped, flipped_in_secret])
def test_a_cache_that_was_copied_into_an_image_is_hashed_only_if_it_changes(monkeypatch, damage):
    start(matmul("m.onnx"), AT_ONCE)
    monkeypatch.setenv("ORTPOLICY_CACHE", str(shutil.copytree(cache(), Path("image").absolute())))
    with monkeypatch.context() as patch:
        patch.setattr(seals, "file_sha256", lambda path: pytest.fail(f"{path} was read"))
        assert reused()
    damage(models()[0].with_suffix(".data"))
    assert start() == "prepared"


@pytest.mark.parametrize("weights", [None, "w.bin"])
def test_a_replaced_model_gives_its_own_answers(weights):
    for scale in (1, 2):
        matmul("m.onnx", scale=scale, weights=weights)
        assert [start(scale=scale)[:6] for _ in range(3)] == ["", "prepar", "reused"]


def test_a_stale_declared_checksum_does_not_bring_back_the_old_model():
    files = [{"path": "m.onnx", "sha256": "a" * 64}]
    manifest = write("m.json", {"version": 1, "name": "m", "variants": [{"name": "v", "files": files}]})
    for scale in (1, 2):
        matmul("m.onnx", scale=scale)
        assert start(manifest, AT_ONCE, scale=scale) == "prepared"


def test_a_model_that_is_replaced_while_it_is_prepared_leaves_no_entry(monkeypatch):
    def replace_and_save(*arguments, save=prepared.save_prepared):
        matmul("new.onnx", scale=2).replace("m.onnx")
        return save(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(prepared, "save_prepared", replace_and_save)
        assert "changed while" in start(matmul("m.onnx"), AT_ONCE, scale=2)
    assert (models(), start(matmul("m.onnx"), AT_ONCE)) == ([], "prepared")


def test_entries_whose_source_is_gone_or_replaced_are_dropped_unless_another_host_used_them(monkeypatch):
    for scale, name in enumerate(["m", "gone", "replaced", "elsewhere"], 1):
        monkeypatch.setenv("ORTPOLICY_HOST_NAME", "there" if name == "elsewhere" else "here")
        start(matmul(f"{name}.onnx", scale=scale), AT_ONCE, scale=scale)
    monkeypatch.setenv("ORTPOLICY_HOST_NAME", "here")
    Path("gone.onnx").unlink()
    Path("elsewhere.onnx").unlink()
    matmul("replaced.onnx", scale=9)
    age(3600)
    assert reused()
    entries = json.loads(command("list", "--json").stdout)["entries"]
    assert [Path(each["source"]).stem for each in entries if "source" in each] == ["m", "elsewhere"]
    Path("m.onnx").unlink()
    assert ("m.onnx" in command("prune").stdout, len(models())) == (True, 1)


def test_the_least_recently_used_makes_room_and_one_in_daily_use_does_not(monkeypatch):
    for scale in (1, 2):
        start(matmul(f"{scale}.onnx", scale=scale), AT_ONCE, scale=scale)
    held = sum(path.stat().st_size for path in cache().glob("*/prepared/*"))
    monkeypatch.setattr(room, "MOST_BYTES", held * 5 // 4)
    monkeypatch.setattr(room, "_USUAL", held // 2 // matmul("3.onnx", scale=3).stat().st_size)
    assert "no room" in start("3.onnx", AT_ONCE, scale=3)
    age(7200)
    assert reused("1.onnx")
    age(7200)
    assert start("3.onnx", scale=3) == "prepared"
    assert (reused("1.onnx"), reused("2.onnx", scale=2)) == (True, False)


def test_too_little_memory_means_the_source(monkeypatch):
    monkeypatch.setattr(prepared, "free_memory", lambda: 100)
    assert "too little memory" in start(matmul("m.onnx"), AT_ONCE)


def test_preparing_needs_twice_the_memory_that_the_first_build_took(monkeypatch):
    monkeypatch.setattr(prepared, "private_memory", iter([0, 2**20]).__next__)
    start(matmul("m.onnx"))
    monkeypatch.setattr(prepared, "free_memory", lambda: 2**21 - 1)
    assert "too little memory" in start()
    monkeypatch.setattr(prepared, "free_memory", lambda: 2**21)
    assert start() == "prepared"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize(("name", "reuses"), [("AS", False), ("DATA", False), ("FSIZE", True)])
def test_a_process_with_a_ulimit_spends_none_of_it_on_a_prepared_model(name, reuses):
    import resource

    start(matmul("m.onnx"), AT_ONCE)
    before = resource.getrlimit(limit := getattr(resource, f"RLIMIT_{name}"))
    resource.setrlimit(limit, (2**50, before[1]))
    try:
        assert reused() == reuses
        assert start(matmul("new.onnx", scale=2), AT_ONCE, scale=2).endswith(("limited", "takes more"))
    finally:
        resource.setrlimit(limit, before)
    assert len(models()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize("most", ["_MOST_MAPPINGS", "_DESCRIPTOR_SHARE"])
def test_a_process_that_is_short_of_mappings_or_descriptors_builds_from_the_source(monkeypatch, most):
    live = applied(matmul("m.onnx"), AT_ONCE).session
    monkeypatch.setattr(prepared, most, 1e-12)
    assert ("is short of" in start(rules=AT_ONCE), scale_of(live)) == (True, 1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ONNX Runtime flushes denormals only there")
def test_the_key_covers_whether_constants_are_folded_without_denormals():
    script = """import onnxruntime as ort; from ortpolicy.ort.prepared import optimiser_identity as identity
options, before = ort.SessionOptions(), identity()
options.add_session_config_entry("session.set_denormal_as_zero", "1")
ort.InferenceSession("m.onnx", options)
assert identity() != before"""
    matmul("m.onnx")
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pruning_spares_a_live_session_and_then_frees_its_entry():
    live = applied(matmul("m.onnx", scale=3), AT_ONCE).session
    result = command("prune", "--all")
    assert (result.exit_code, "a live session uses it" in result.stderr, len(models())) == (0, True, 1)
    (models()[0].parent / "seal.json").unlink()
    assert (start(scale=3), len(models()), scale_of(live)) == ("prepared", 2, 3)
    del live
    assert (command("prune", "--all").exit_code, list(cache().iterdir())) == (0, [])


@pytest.mark.unix
def test_a_live_session_outlasts_its_cache_and_its_source():
    live = applied(matmul("m.onnx", scale=3), AT_ONCE).session
    shutil.rmtree(cache())
    Path("m.onnx").unlink()
    assert scale_of(live) == 3


def test_a_model_that_cannot_be_prepared_is_remembered(monkeypatch):
    calls = []

    def refuse(*_):
        calls.append(None)
        raise prepared.PlanError("it does not load")

    monkeypatch.setattr(prepared, "save_prepared", refuse)
    notes = {start(matmul("m.onnx"), AT_ONCE) for _ in range(3)}
    assert (notes, len(calls)) == ({"loaded from source, since it cannot be prepared: it does not load"}, 1)
    assert "cannot be prepared: it does not load" in command("list").stdout


@pytest.mark.isolated
def test_a_source_that_does_not_load_raises_its_own_error():
    path = graph("g (float[4] x) => (float[4] y) {y = test.Twice(x)}", opsets=', "test": 1')
    with pytest.raises(ortpolicy.ApplyError, match="Twice") as caught:
        applied(path, AT_ONCE)
    assert type(caught.value.__cause__).__module__.startswith("onnxruntime")
    assert list(cache().glob("*/ortpolicy.json")) == []


def die_while_writing():
    if not (child := os.fork()):
        seals._finished = lambda _: os.kill(os.getpid(), 9)
        try:
            applied(rules=AT_ONCE)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 9


@pytest.mark.unix
@pytest.mark.isolated
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("deaths", [1, 2])
def test_a_killed_writer_leaves_nothing_that_is_trusted_and_two_end_the_tries(deaths):
    matmul("m.onnx")
    for _ in range(deaths):
        die_while_writing()
    assert (len(models()), list(cache().glob("*/prepared/seal.json"))) == (1, [])
    assert start().endswith("prepared" if deaths == 1 else "each process that tried has died")
    assert len(models()) == 2 - deaths


@pytest.mark.slow
def test_a_program_that_ends_while_a_daemon_thread_prepares_waits_for_it():
    matmul("m.onnx"), site(rules=AT_ONCE)
    script = app("""
        import threading, time, ortpolicy
        from ortpolicy.building import prepared
        def slowly(*arguments, save=prepared.save_prepared):
            begun.set(), time.sleep(0.3)
            return save(*arguments)
        begun, prepared.save_prepared = threading.Event(), slowly
        def build(): ortpolicy.create_session("m.onnx", policy="site.yaml")
        threading.Thread(target=build, daemon=True).start()
        say(begun.wait(20))
    """)
    assert (said(plain(script)), reused()) == ([[True]], True)


@pytest.mark.slow
@pytest.mark.unix
def test_a_program_that_may_write_no_byte_is_not_killed_for_the_cache():
    matmul("m.onnx"), site(rules=AT_ONCE)
    script = app("""
        import resource, signal, sys, ortpolicy
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL), resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        say(len(ortpolicy.create_session("m.onnx", policy="site.yaml").get_inputs()))
    """)
    assert (said(plain(script)), models()) == ([[1]], [])


def test_of_workers_that_start_together_one_prepares_and_all_share(monkeypatch):
    def once_another_has_come(*arguments, open_session=prepared.open_session):
        while not list(cache().glob("*/ortpolicy.lock")):
            time.sleep(0.005)
        return open_session(*arguments)

    monkeypatch.setattr(prepared, "open_session", once_another_has_come)
    decision = decide_here(path=matmul("m.onnx"))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(ortpolicy.apply, [decision] * 4))
    notes = sorted(each.attempts[0].notes[0] for each in results)
    assert notes == [f"prepared {models()[0]}", *[f"reused the prepared model {models()[0]}"] * 3]


def test_a_build_in_the_middle_of_preparing_does_not_wait_for_itself(monkeypatch):
    def as_a_signal_handler(*arguments, save=prepared.save_prepared):
        inner.append(start())
        return save(*arguments)

    inner = []
    monkeypatch.setattr(prepared, "save_prepared", as_a_signal_handler)
    monkeypatch.setattr(prepared, "_WAIT_SECONDS", 1e9)
    assert (start(matmul("m.onnx"), AT_ONCE), inner[0][:18]) == ("prepared", "loaded from source")


@pytest.fixture
def own_disk(monkeypatch):
    """Put the cache on a file system of 256 KiB, which only this test's process sees."""
    import ctypes

    private = ["mount", "--make-rprivate", "/"]
    if ctypes.CDLL(None).unshare(0x20000) or subprocess.run(private).returncode:  # CLONE_NEWNS
        pytest.skip("cannot mount")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", cache()], check=True)


@as_root
@pytest.mark.isolated
def test_a_full_disk_costs_speed_and_not_the_session(own_disk):
    start(matmul("m.onnx"))
    filler = write(cache() / "filler", bytes(shutil.disk_usage(cache()).free - 20_000))
    assert "no room" in start()
    write(cache() / "rest", bytes(shutil.disk_usage(cache()).free))
    assert start().startswith("loaded from source")
    filler.unlink()
    assert start() == "prepared"


@as_root
@pytest.mark.isolated
def test_a_model_that_outgrows_the_disk_gives_the_space_back(own_disk):
    text = """g (float[1, 16] x) => (float[1, 16] y) <int64[2] shape = {16, 9000}> {
        w = ConstantOfShape<value = float[1] {1}>(shape) wide = MatMul(x, w)
        most = ReduceMax(wide) y = Mul(x, most)}"""
    assert "cannot be prepared" in start(graph(text, "m.onnx"), AT_ONCE, scale=16)
    assert list(cache().glob("*/prepared/*")) == []


@as_root
@pytest.mark.isolated
def test_a_read_only_cache_serves_what_it_holds(own_disk):
    start(matmul("m.onnx"), AT_ONCE)
    start(matmul("seen.onnx", scale=2), scale=2)
    age(3600)
    subprocess.run(["mount", "-o", "remount,ro", cache()], check=True)
    assert reused()
    assert start("seen.onnx", scale=2).startswith("loaded from source")
    assert start(matmul("new.onnx", scale=3), scale=3) == ""


@pytest.fixture
def open_folder(monkeypatch):
    """Work in a folder that every user can reach, with a cache that every user can write."""
    folder = Path("/tmp", f"ortpolicy-test-{os.urandom(4).hex()}")
    for each in (folder, folder / "cache"):
        each.mkdir()
        each.chmod(0o1777)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ORTPOLICY_CACHE", str(folder / "cache"))
    yield
    shutil.rmtree(folder)


@pytest.mark.unix
@as_root
@pytest.mark.parametrize("closed", ["models", "models/m.onnx", "models/w.bin"])
def test_an_entry_is_readable_by_no_one_who_cannot_read_its_source(open_folder, closed):
    def mode():
        return stat.S_IMODE(models()[0].parent.stat().st_mode)

    path = matmul("models/m.onnx", weights="w.bin")
    Path(closed).chmod(0o750)
    assert (start(path, AT_ONCE), mode()) == ("prepared", 0o700)
    Path(closed).chmod(0o755)
    assert (reused(path), mode()) == (True, 0o755)
    Path(closed).chmod(0o750)
    assert (reused(path), mode()) == (True, 0o700)


@as_root
def test_a_user_takes_the_entries_of_root_and_of_no_one_else(open_folder, monkeypatch):
    start(matmul("m.onnx"), AT_ONCE)
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: NOBODY)
        assert reused()
    for folder in models()[0].parents[:2]:
        os.chown(folder, NOBODY, NOBODY)
    assert start() == "loaded from source, since its folder in the cache is another user's"


def equal_both_ways(path, feeds, rules=""):
    """Return the note of a second start with `compile: true`, once its answers are plain ORT's to the bit."""
    never, at_once = (f"options: [{{id: o, compile: {value}{rules}}}]" for value in ("false", "true"))
    source, _, result = (applied(path, each) for each in (never, at_once, at_once))
    for feed in feeds:
        assert result.session.run(None, feed)[0].tobytes() == source.session.run(None, feed)[0].tobytes()
    return result.attempts[0].notes[0]


def test_a_session_that_is_interrupted_while_it_prepares_is_no_death(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    matmul("m.onnx")
    with monkeypatch.context() as patch:
        patch.setattr(prepared, "save_prepared", interrupt)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                start(rules=AT_ONCE)
    assert start() == "prepared"


@pytest.mark.isolated
def test_what_apply_prepares_for_an_image_serves_a_governed_program():
    site(rules=AT_ONCE), matmul("m.onnx")
    assert CliRunner().invoke(main, ["apply", "m.onnx", "--policy", "site.yaml"]).exit_code == 0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with ortpolicy.install(site(), audit="audit"):
        assert scale_of(onnxruntime.InferenceSession("m.onnx", options)) == 1
    (record,) = applied_records()
    assert f"reused the prepared model {models()[0]}".replace("\\", "\\\\") in json.dumps(record)


def test_subgraphs_with_weights_of_their_own(capfd):
    rng = np.random.default_rng(0)
    text = """g (bool c, float[1, 32] x) => (float[1, 32] y) {y = If(c) <
        then_branch = a () => (float[1, 32] p) {m = MatMul(x, outer) p = MatMul(m, inner)},
        else_branch = b () => (float[1, 32] q) {q = MatMul(x, outer)}>}"""
    model = onnx.load(graph(text, "m.onnx"))
    for name, owner in ("outer", model.graph), ("inner", model.graph.node[0].attribute[0].g):
        owner.initializer.append(onnx.numpy_helper.from_array(rng.random((32, 32), "f"), name))
    onnx.save(model, "m.onnx")
    feeds = [{"c": np.array(c), "x": rng.random((1, 32), "f")} for c in (True, False)]
    note = equal_both_ways("m.onnx", feeds)
    assert note.startswith("reused") or (onnxruntime.__version__ < "1.3" and "cannot be prepared" in note)
    assert capfd.readouterr() == ("", "")


@pytest.mark.each_ort
@pytest.mark.isolated
@pytest.mark.parametrize("nested", [False, True])
def test_weights_of_odd_sizes_are_aligned(nested):
    """Out of line, a sum takes another order, and a packed weight crashes ONNX Runtime 1.24."""
    rng = np.random.default_rng(0)
    nodes = "b = Gather(odd, i) f = Cast<to = 1>(b) s = ReduceSum(v, i) m = MatMul(x, w) {} = Sum(f, s, m)"
    branches = f"""y = If(c) <then_branch = t () => (float[7, 35] p) {{{nodes.format("p")}}},
        else_branch = e () => (float[7, 33] q) {{q = Neg(x)}}>"""
    body = branches if nested else nodes.format("y")
    model = onnx.load(
        graph(f"g (bool c, int64[1] i, float[7, 33] x) => (float[7, N] y) {{{body}}}", "m.onnx")
    )
    owner = model.graph.node[0].attribute[0].g if nested else model.graph
    weights = {
        "odd": np.zeros(1025, "u1"),
        "v": rng.standard_normal(5003, "f"),
        "w": rng.random((33, 35), "f"),
    }
    owner.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, "m.onnx")
    note = equal_both_ways(
        "m.onnx", [{"c": np.array(True), "i": np.array([0]), "x": rng.random((7, 33), "f")}]
    )
    if not (nested and onnxruntime.__version__ < "1.3"):
        offsets = re.findall(rb"(?:offset\x12.|\|)(\d+)", models()[0].read_bytes())
        assert (note[:6], [int(offset) % 64 for offset in offsets]) == ("reused", [0] * 4)


@pytest.mark.each_ort
def test_dimensions_that_only_share_a_name_fail_no_call_that_the_source_answers():
    """The source makes `b` first. Its saved graph makes it last, when the buffer of `a` is free."""
    text = """g (float[N] x, float[N] z) => (float[M] y) {
        a = Neg(x) p = ReduceMax(a) b = Abs(z) y = Concat<axis = 0>(p, b)}"""
    path, feed = graph(text), {"x": np.ones(2, "f"), "z": np.ones(5, "f")}
    assert equal_both_ways(path, [feed]).startswith("reused")
    assert applied(path).session.get_session_options().enable_mem_reuse


def test_a_model_with_too_many_weights_to_map_is_built_from_its_source(monkeypatch):
    monkeypatch.setattr("ortpolicy.ort.prepared._MOST_PARTS", 1)
    assert start(matmul("m.onnx"), AT_ONCE).endswith("it has too many weights to map")


def test_a_graph_that_a_second_load_would_round_differently_is_built_from_its_source():
    text = """g (float[64] x) => (float16[64] y, float16[64] z) {
        a = Tanh(x) b = Cast<to = 10>(a) c = Cast<to = 11>(b) y = Softmax(b) z = Cast<to = 10>(c)}"""
    note = equal_both_ways(graph(text), [{"x": np.random.default_rng(0).random(64, "f")}])
    assert note.endswith("it would round differently")


def test_weights_in_another_folder():
    path = matmul("graph/m.onnx", weights="w.bin", folder="graph", scale=5)
    rules = ", config: {session.model_external_initializers_file_folder_path: elsewhere}"
    write("elsewhere/w.bin", (np.eye(16, dtype="f") * 7).tobytes())
    assert equal_both_ways(path, [{"x": np.ones((1, 16), "f")}], rules).startswith("reused")


def test_custom_operators():
    library = standin.build(Path.cwd(), ROOT / "tests/ort/custom_op.c")
    path = graph("g (float[4] x) => (float[4] y) {r = Relu(x) y = test.Twice(r)}", opsets=', "test": 1')
    rules = f", session: {{custom_ops_libraries: [{library.name}]}}"
    assert equal_both_ways(path, [{"x": np.float32([-1, 2, -3, 4])}], rules).startswith("reused")
    write("new.so", library.read_bytes() + b"\0").replace(library)
    equal_both_ways(path, [], rules)
    assert len(models()) == 2


NOISE = "g (float[4] x) => (float[4] y) {a = Identity(x) b = Identity(a) y = RandomUniformLike(b)}"


def test_a_model_that_draws_random_numbers_takes_compile_true_where_a_seed_cannot_be_seen():
    path = graph(NOISE)
    assert [applied(path).attempts[0].notes for _ in range(3)] == [()] * 3
    assert applied(path, AT_ONCE).attempts[0].notes[0].startswith("prepared")


@pytest.mark.slow
@pytest.mark.each_ort
def test_under_run_a_seeded_program_draws_the_same_numbers_and_others_are_prepared():
    graph(NOISE), site()
    script = app("""
        import glob, os, tempfile
        from ortpolicy.building import prepared
        from ortpolicy.storage import privacy
        prepared.LARGE_BYTES, privacy._TEMPORARY, privacy._TEMPORARY_VARIABLES = 0, (), ()
        tempfile.tempdir = None
        for _ in range(3):
            session = ort.InferenceSession("model.onnx")
        say(session._model_path, session.get_session_options().graph_optimization_level.name)
        ort.set_seed(1)
        say(ort.InferenceSession("model.onnx").run(None, X)[0].tolist())
    """)
    assert (said(governed(script)), len(models())) == (said(plain(script)), 1)


@pytest.mark.slow
@pytest.mark.each_ort
@pytest.mark.parametrize("name", ["model.onnx", "model_quantized.onnx"])
def test_minilm_gives_the_same_bits(minilm, name):
    ids = np.random.default_rng(0).integers(1, 30_000, (2, 16))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    assert equal_both_ways(minilm / name, [feed]).startswith("reused")
