"""The thread that checks calls afterwards never holds a program up for long."""

import pytest

from session_support import graph, program

ENDLESS = """g (float[9, 9] x) => (float[9, 9] y) <int64 times = {4000000000000}, bool go = {1}> {
    y = Loop(times, go, x) <body = b (int64 i, bool c, float[9, 9] v) => (bool d, float[9, 9] w) {
        d = Identity(c) w = MatMul(v, v)}>}"""


@pytest.mark.slow
@pytest.mark.each_ort
@pytest.mark.parametrize("then", ["", pytest.param("os.fork() and os.wait()", marks=pytest.mark.unix)])
def test_an_exit_or_a_fork_cuts_a_long_check_short(then):
    done = program(f"""
        import contextlib, numpy, onnxruntime, os, time
        from ortpolicy.sessions.background import background

        class Guard:
            def check(self):
                session = onnxruntime.InferenceSession("{graph(ENDLESS)}")
                background.options = onnxruntime.RunOptions()
                with contextlib.suppress(Exception):
                    session.run(None, {{"x": numpy.zeros((9, 9), "f")}}, background.options)
                print("cut short", flush=True)

        background.submit((guard := Guard()).check)
        while background.options is None:
            time.sleep(0.01)
        {then}
    """)
    assert (done.returncode, done.stdout) == (0, "cut short\n")
