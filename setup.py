"""Installs `ortpolicy.pth`, which pyproject.toml has no way to ask for.

Python runs that file's line at each start. Under `ortpolicy run` it puts the folder of the start-up hook on
the path, so that the hook runs even where `PYTHONPATH` was reset or is ignored.
"""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

LINE = 'import os, sys; "ORTPOLICY_RUN" in os.environ and sys.path.insert(0, os.path.join(sitedir, *{!a}))\n'


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # nothing of `build_lib` is installed then
            package, folder = Path("policy").resolve(), self.get_finalized_command("install").install_lib
        else:
            package, folder = Path("ortpolicy"), self.build_lib
        Path(folder, "ortpolicy.pth").write_text(LINE.format((package / "programs" / "hook").parts))


setup(cmdclass={"build_py": BuildWithHook})
