"""Adds the two files that pyproject.toml has no way to ask for.

Python runs the line of `ortpolicy.pth` at each start. Under `ortpolicy run` it puts the folder of the
start-up hook on the path, so that the hook runs even where `PYTHONPATH` was reset or is ignored.

`rules/default.json` is the default policy, ready to use.
"""

import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = 'import os, sys; "ORTPOLICY_RUN" in os.environ and sys.path.insert(0, os.path.join(sitedir, *{!a}))\n'
PREBUILD = """
import sys
sys.path.insert(0, sys.argv[1])
from ortpolicy.language.cached import prebuild_default
prebuild_default()
"""


class Build(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # Nothing of `build_lib` is installed then.
            package, folder = Path("policy").resolve(), self.get_finalized_command("install").install_lib
        else:
            package, folder = Path("ortpolicy"), Path(self.build_lib).resolve()
            subprocess.run([sys.executable, "-B", "-c", PREBUILD, folder], check=True)
        Path(folder, "ortpolicy.pth").write_text(HOOK.format((package / "programs" / "hook").parts))


setup(cmdclass={"build_py": Build})
