"""`ortpolicy run`: the hook reaches every Python, changes nothing else, and says when it cannot."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from audit_support import audit
from bundle_support import bundle, key_pair
from ortpolicy import InputError
from ortpolicy.programs.interpreters import check_command
from program_support import SITE, app, applied, caller, governed, plain, said, site
from support import cli, onnx_file, write


def test_workers_are_governed_however_they_start():
    site()
    write("vendor/__init__.py", "")
    write(
        "vendor/engine.py", "import onnxruntime\ndef build(): onnxruntime.InferenceSession('../model.onnx')"
    )
    onnx_file()
    script = app("""
        import multiprocessing, os
        from vendor import engine

        def work():
            ort.InferenceSession("../model.onnx")

        if __name__ == "__main__":
            os.chdir("vendor")
            engine.build()
            for method in multiprocessing.get_all_start_methods():
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start()
                worker.join()
                assert worker.exitcode == 0
    """)
    said(governed(script, "--set", "goal=efficiency"))
    workers = len(multiprocessing.get_all_start_methods())
    assert [caller(record)["package"] for record in applied()] == ["vendor", *["__main__"] * workers]
    assert len({record["pid"] for record in applied()}) == 1 + workers
    assert {record["request"]["context"]["goal"] for record in applied()} == {"efficiency"}


def test_a_program_without_onnx_runtime_loads_nothing_and_its_own_sitecustomize_runs(monkeypatch):
    site()
    write("extra/sitecustomize.py", "MARK = 'its own'")
    monkeypatch.setenv("PYTHONPATH", str(Path("extra").absolute()))
    code = """
        import importlib.util, sitecustomize, sys
        importlib.util.find_spec("onnxruntime")
        print(sitecustomize.MARK, sys.path, sorted(sys.modules))
    """
    script = write("app.py", code)
    result = governed(script)
    assert (result.stdout, result.stderr) == (plain(script).stdout, "")
    assert result.stdout.startswith("its own")


def test_arguments_variables_logs_and_the_exit_status_are_the_programs():
    site(rules="options: [{id: a, env: {MARK: set}}]")
    onnx_file()
    script = app("""
        import logging, os, sys
        logging.basicConfig(level=logging.INFO)
        ort.InferenceSession("model.onnx")
        print(os.environ["MARK"], sys.argv[1:])
        sys.exit(7)
    """)
    result = cli("run", *SITE, "--", sys.executable, script, "--help", "--", "a b")
    assert (result.stdout, result.stderr, result.returncode) == ("set ['--help', '--', 'a b']\n", "", 7)


@pytest.mark.parametrize("variables", [{}, {"ORTPOLICY_POLICY": "site.yaml"}])
def test_with_no_flags_a_program_is_governed_by_the_default_policy_or_the_variables(variables):
    site(rules="options: [{id: a, config: {mark: set}}]")
    script = app(f"""
        import os
        session = ort.InferenceSession({str(onnx_file())!r})
        from ortpolicy.sessions.moving import Mover
        say(Mover.of(session).placement.plan.config.get("mark"), os.environ["ORTPOLICY_SERVICE"])
    """)
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORTPOLICY_TEST_")}
    result = cli("run", "--", sys.executable, script, env=env | variables)
    assert said(result) == [["set" if variables else None, "app"]]


@pytest.mark.unix
def test_signals_are_the_programs():
    code = "import time; print(flush=True); time.sleep(600)"
    command = [sys.executable, "-m", "ortpolicy", "run", "--", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        program.send_signal(signal.SIGTERM)
        assert program.wait(60) == -signal.SIGTERM


def test_it_needs_no_home_and_no_writable_folder(monkeypatch):
    nowhere = str(write("file", "") / "below")
    monkeypatch.delenv("ORTPOLICY_CACHE")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", nowhere)
    onnx_file()
    script = app(f"import tempfile; tempfile.tempdir = {nowhere!r}; ort.InferenceSession('model.onnx')")
    result = cli("run", "--explain", "--", sys.executable, script)
    assert (result.returncode, "->" in result.stderr) == (0, True), result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--policy", "broken.yaml", "--", sys.executable, "app.py"], 2, "broken.yaml:2"),
        (["--set", "gaol=x", "--", sys.executable, "app.py"], 2, "did you mean `goal`"),
        (["--audit", "app.py", "--", sys.executable, "app.py"], 2, "a file is in its place"),
        pytest.param(
            ["--policy", "/dev/stdin", "--", sys.executable, "app.py"],
            2,
            "that each process can read",
            marks=pytest.mark.unix,
        ),
        (["--", sys.executable, "-S", "app.py"], 2, "with `-S` Python ignores the hook"),
        ([sys.executable, "app.py"], 2, "after `--`"),
        (["--", "no-such-program"], 127, "cannot run `no-such-program`"),
    ],
)
def test_it_says_why_it_ran_nothing(arguments, status, words):
    write("broken.yaml", "version: 1\ndevcies: []")
    write("app.py", "open('ran', 'w')")
    result = cli("run", *arguments, input="version: 1")
    assert (result.returncode, words in result.stderr, Path("ran").exists()) == (status, True, False)


@pytest.mark.unix
def test_trust_holds_for_the_command_and_for_each_worker(monkeypatch):
    site()
    private, public = key_pair()
    bundle("site.yaml", revision="r7", keys=[private])
    model = onnx_file().absolute()
    script = app(f"ort.InferenceSession({str(model)!r})").absolute()
    monkeypatch.setenv("ORTPOLICY_TRUST", str(public))
    monkeypatch.setenv("ORTPOLICY_POLICY", "site.bundle")
    monkeypatch.setenv("ORTPOLICY_AUDIT", "audit")
    assert governed(script).returncode == 2  # `site.yaml` is not signed
    worker = f"(cd / && {sys.executable} {script})"
    steps = [worker, "cp site.yaml site.bundle", worker, f"cp {key_pair('other')[1]} {public}", worker]
    result = cli("run", "--", "sh", "-c", " && ".join(steps))
    # An unsigned policy leaves the signed one in force, but only for as long as its key is trusted.
    assert (result.returncode, [record["revision"] for record in applied()]) == (2, ["r7", "r7"])


CATCHES_ALL = """
    try:
        import onnxruntime
    except Exception:
        pass
    print("went on")
"""


@pytest.mark.unix
def test_a_python_without_ortpolicy_stops_at_its_import_of_onnx_runtime():
    site()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    libraries = Path(find_spec("onnxruntime").origin).parent.parent
    Path("libraries").mkdir()
    for folder in [*libraries.glob("onnxruntime"), *libraries.glob("numpy*")]:
        Path("libraries", folder.name).symlink_to(folder)
    script = write("app.py", CATCHES_ALL)
    result = cli("run", *SITE, "--", "other/bin/python", script, env=os.environ | {"PYTHONPATH": "libraries"})
    assert (result.returncode, result.stdout) == (2, "")
    assert "cannot import ortpolicy" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_python_without_ortpolicy_is_refused_if_it_would_ignore_the_hook():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    other = shutil.which("python", path=os.pathsep.join(["other/bin", "other/Scripts"]))
    with pytest.raises(InputError, match="with `-I` Python ignores the hook"):
        check_command([other, "-I", "app.py"])


@pytest.mark.slow
@pytest.mark.unix
def test_no_ordinary_way_of_starting_python_loses_the_policy():
    site(rules="devices: [{id: none, deny: nothing may run}]")
    write("telemetry/sitecustomize.py", "")  # one that does not run the next
    script = app(f"""
        try:
            ort.InferenceSession({str(onnx_file())!r})
        except Exception as error:
            say(type(error).__name__)
    """)
    python = sys.executable
    ways = [
        f"PYTHONPATH=/app/src {python}",
        f"env -u PYTHONPATH {python}",
        f"PYTHONPATH=telemetry:$PYTHONPATH {python}",
        *(f"{python} {flags}" for flags in ("-I", "-E", "-sP")),
    ]
    result = cli("run", *SITE, "--", "sh", "-ec", "; ".join(f"{way} {script}" for way in ways))
    assert (said(result), result.stderr) == ([["ApplyError"]] * len(ways), "")


@pytest.mark.slow
@pytest.mark.unix
@pytest.mark.parametrize("value", ["${PYTHONPATH:-src}", "$PYTHONPATH:elsewhere"])
def test_a_start_script_finds_pythonpath_as_it_was(value, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    site()
    write("src/mine.py" if "src" in value else "mine.py", "")
    write("bin/app.py", f"import mine, onnxruntime; onnxruntime.InferenceSession({str(onnx_file())!r})")
    write("start.sh", f"export PYTHONPATH={value}\nexec {sys.executable} bin/app.py")
    result = cli("run", *SITE, "--audit", "audit", "--", "sh", "start.sh")
    assert (result.returncode, result.stderr, len(applied())) == (0, "", 1)


@pytest.mark.slow
@pytest.mark.parametrize("folder", [".", "on-the-path"])
def test_the_programs_own_modules_may_have_standard_names(folder, monkeypatch):
    site(rules="options: [{id: in-a-child, probe: true}]")
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ["ORTPOLICY_CACHE"])
    if sys.platform == "linux":  # Finding the usual cache folder imports more.
        monkeypatch.delenv("ORTPOLICY_CACHE")
    names = ["json", "string", "random", "select", "queue", "logging", "hashlib", "dataclasses", "zlib"]
    for name in names:
        write(f"{folder}/{name}.py", "OWN = True")
    monkeypatch.setenv("PYTHONPATH", str(Path(folder).absolute()), prepend=os.pathsep)
    code = f"""
        import json, onnxruntime, string
        onnxruntime.InferenceSession({str(onnx_file())!r})
        print([hasattr(__import__(name), "OWN") for name in {names}])
    """
    script = write("app.py", code)
    result = governed(script)
    assert (result.stdout, result.stderr, len(applied())) == (plain(script).stdout, "", 1)
    assert result.stdout.count("True") >= len(names) - 1  # some Pythons have `zlib` built in


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["empty", "file/unwritable"])
def test_a_program_may_bring_its_own_pydantic(cache, monkeypatch):
    write("site.yaml", "version: 1\ninclude: [builtin:default]")
    write("file", "")
    write("service/pydantic/__init__.py", "VERSION = '1.10'")
    script = app(f"ort.InferenceSession({str(onnx_file())!r}); import pydantic; say(pydantic.VERSION)")
    monkeypatch.setenv("ORTPOLICY_CACHE", cache)
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    assert said(governed(script.rename("service/app.py"))) == [["1.10"]]

    monkeypatch.setenv("ORTPOLICY_CACHE", "another")
    monkeypatch.setenv("PYTHONPATH", "service", prepend=os.pathsep)
    result = governed("service/app.py")
    assert (result.returncode, result.stdout, "needs pydantic 2" in result.stderr) == (2, "", True)


def test_a_missing_audit_key_stops_the_program_before_it_starts(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_AUDIT_KEY_FILE", "absent.pem")
    done = cli("run", "--audit", "audit", "--", sys.executable, "-c", "print('started')")
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no file `absent.pem`" in done.stderr


def test_a_script_given_without_its_python_gets_a_hint():
    write("app.py", "")
    done = cli("run", "--", "app.py")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        126 if sys.platform == "win32" else 127,  # Windows finds it in the working directory.
        "help: start it with its Python: `-- python app.py`",
    )


@pytest.mark.slow
@pytest.mark.unix
def test_under_gevent_the_program_keeps_its_signals():
    site()
    code = f"""
        from gevent import monkey
        monkey.patch_all()
        import onnxruntime, signal, time
        session = onnxruntime.InferenceSession({str(onnx_file())!r})
        time.sleep(0.01)
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """
    result = governed(write("app.py", code), "--reload", 1)
    assert (result.stdout, result.stderr, len(applied())) == ("set()\n", "", 1)


def test_a_service_that_run_refuses_to_start_is_degraded_until_it_starts():
    def start(rules):
        write("site.yaml", f"version: 1\n{rules}")
        return governed(script).returncode, audit("status", "audit", "--fail-on-degraded")

    onnx_file()
    script = app("ort.InferenceSession('model.onnx')")
    assert (start("oops: 1")[0], Path("audit").exists()) == (2, False)
    assert start("")[1].exit_code == 0
    status, shown = start("oops: 1")
    assert (status, shown.exit_code) == (2, 1)
    assert "refused" in shown.output
    assert "unknown key `oops`" in shown.output
    assert start("")[1].exit_code == 0
