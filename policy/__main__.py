"""The `ortpolicy` command and `python -m ortpolicy` both start here."""

import sys

from .storage.imports import standard_first


def main() -> None:
    sys.path[:] = standard_first(sys.path)
    import signal

    # During the imports, nothing could yet catch a KeyboardInterrupt: let Ctrl+C end the process quietly.
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.argv[1:3] == ["run", "--"]:
        from .programs.launch import start_without_rules

        start_without_rules(sys.argv[3:])
    from . import cli

    signal.signal(signal.SIGINT, handler)
    cli.main(prog_name="ortpolicy")


if __name__ == "__main__":
    main()
