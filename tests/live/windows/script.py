"""Puts `inspan.exe` beside this Python, as installing the package on Windows would."""

import os
import sys

from distlib.scripts import ScriptMaker

maker = ScriptMaker(None, os.path.dirname(sys.executable))
maker.variants = {""}
maker.make("inspan = inspan.__main__:run")
