"""Lets a program under Wine run Linux's Git and Linux's inspan, on folders that both systems see.

Run on Linux, this serves, on the loopback of the tests' own network namespace. Packed as `git.exe` or
`linux-inspan.exe`, it asks for that program. Wine's drive Z: is Linux's root.
"""

import marshal
import os
import socket
import sys

ADDRESS = ("127.0.0.1", 9417)
PROGRAMS = {"git": ["git"], "linux-inspan": [sys.executable, "-m", "inspan"]}


def ask():
    program = os.path.basename(sys.argv[0]).lower().removesuffix(".exe")
    given = sys.stdin.buffer.read() if {"--stdin", "--batch"} & {*sys.argv} else b""
    env = {name: value for name, value in os.environ.items() if name.startswith(("GIT_", "INSPAN_"))}
    env["HOME"] = os.path.expanduser("~")
    with socket.create_connection(ADDRESS) as connection:
        connection.sendall(marshal.dumps((program, sys.argv[1:], os.getcwd(), env, given)))
        code, out, err = marshal.load(connection.makefile("rb"))
    sys.stdout.buffer.write(out)
    sys.stderr.buffer.write(err)
    sys.exit(code)


def serve():
    import re
    import socketserver
    import subprocess

    drives = {"Z": "", "C": os.path.join(os.environ["WINEPREFIX"], "drive_c")}

    def for_linux(text):
        return re.sub(
            r"/?\b([CZ]):([\\/].*)", lambda path: drives[path[1]] + path[2].replace("\\", "/"), text
        )

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            program, arguments, folder, env, given = marshal.load(self.rfile)
            ran = subprocess.run(
                [*PROGRAMS[program], *map(for_linux, arguments)],
                cwd=for_linux(folder),
                env={"PATH": os.environ["PATH"]} | {name: for_linux(value) for name, value in env.items()},
                input=given,
                capture_output=True,
            )
            self.wfile.write(marshal.dumps((ran.returncode, ran.stdout, ran.stderr)))

    socketserver.ThreadingTCPServer(ADDRESS, Handler).serve_forever()


def pack(folder):
    """As pip packs a script: a launcher, the line that names Python, and an archive."""
    import io
    import zipfile
    from importlib.resources import files

    start = files("distlib").joinpath("t64.exe").read_bytes() + f'#!"{sys.executable}" -I -S\n'.encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.write(__file__, "__main__.py")
    for program in PROGRAMS:
        with open(os.path.join(folder, f"{program}.exe"), "wb") as file:
            file.write(start + packed.getvalue())


if __name__ == "__main__":
    ask() if sys.platform == "win32" else serve()
