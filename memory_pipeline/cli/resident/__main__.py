"""The resident process's entry point. Its starter passes the home, the socket and the record."""

import os
import socket
import sys
from pathlib import Path

from memory_pipeline.cli.resident_server import ResidentServer

home, listener, record = sys.argv[1:]
for descriptor in (listener, record):
    os.set_inheritable(int(descriptor), False)
ResidentServer(Path(home), socket.socket(fileno=int(listener)), int(record)).serve()
os._exit(0)  # The next process waits for the record's lock, so no time goes on unloading.
