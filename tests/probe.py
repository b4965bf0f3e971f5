"""Record what a program sees: python probe.py FILE."""

import json
import os
import resource
import stat
import sys
from pathlib import Path

status = dict(line.split(":\t") for line in Path("/proc/self/status").read_text().splitlines())
limits = {name for name in dir(resource) if name.startswith("RLIMIT_")}
limits.remove("RLIMIT_RSS")  # Linux ignores it
seen = {
    "environment": dict(os.environ),
    "folder": os.getcwd(),
    "limits": {name: resource.getrlimit(getattr(resource, name)) for name in limits},
    "streams": [stat.filemode(os.fstat(number).st_mode)[0] for number in range(3)],
    "has_tmpdir": os.access(os.environ["TMPDIR"], os.W_OK),
    **{name: status[name] for name in ("Umask", "SigBlk", "SigIgn", "Cpus_allowed")},
}
Path(sys.argv[1]).write_text(json.dumps(seen))
