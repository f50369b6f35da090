"""A program that measures through the API, and dies at a line of input. "fork" leaves a worker."""

import os
import sys
import threading

import sealrun

workspace = sys.argv[sys.argv.index("--workspace") + 1]
options = {"workspace": workspace}
threading.Thread(target=sealrun.measure, args=["toy"], kwargs=options, daemon=True).start()
forks = sys.stdin.readline().strip() == "fork"
if forks and not os.fork():
    os.close(1)
    os.close(2)
    os.read(0, 1)
    os._exit(0)
raise RuntimeError("a bug of the program's own")
