"""The command line of the stand-in in cloud.py. Arguments: its socket, and what to do."""

import json
import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as cloud:
    cloud.connect(sys.argv[1])
    cloud.sendall(json.dumps([sys.argv[2], dict(os.environ)]).encode() + b"\n")
    status, output = json.load(cloud.makefile())
print(output)
sys.exit(status)
