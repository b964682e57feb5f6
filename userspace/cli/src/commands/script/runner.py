"""Call a script's functions with the events on stdin. Usage: runner.py SCRIPT [ARGUMENT...]"""

import json
import os
import runpy
import signal
import sys
from types import SimpleNamespace


def main() -> None:
    # Ctrl-C ends a live capture, and with it the events.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    kinds, sys.argv = sys.argv[1].split(","), sys.argv[2:]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    script = runpy.run_path(sys.argv[0], run_name="gpuprof_script")
    known = {"on_" + kind.replace("-", "_"): kind for kind in kinds}
    for name in script:
        if name.startswith("on_") and name not in known and name != "on_event":
            print(f"gpuprof: warning: {name} is never called; there are {', '.join(known)}", file=sys.stderr)
    handlers = {kind: script.get(name, script.get("on_event")) for name, kind in known.items()}
    script.get("begin", lambda: None)()
    for line in sys.stdin.buffer:
        # Quotes inside a name are escaped, so this finds the field itself.
        handler = handlers[line.partition(b'"event":"')[2].partition(b'"')[0].decode()]
        if handler:
            handler(json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields)))
    script.get("end", lambda: None)()


main()
