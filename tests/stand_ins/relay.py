"""Stands in for a program of an SDK, and has the test's own process do its work.

It imports nearly nothing, so it starts in milliseconds. Its arguments: a socket, the program's
name, and the program's own.
"""

import _socket
import marshal
import os
import sys
import time

connection = _socket.socket(_socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.sendall(marshal.dumps((sys.argv[2], sys.argv[3:], os.getcwd(), dict(os.environ))))
connection.shutdown(_socket.SHUT_WR)
error, seconds = marshal.loads(b"".join(iter(lambda: connection.recv(4096), b"")))
time.sleep(seconds)
sys.exit(error)
