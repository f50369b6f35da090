"""python3 /sealrun MODULE:FUNCTION PORT"""

import sys

from sealrun.protocols.systemone.servers.function.server import load, serve

if __name__ == "__main__":
    # The module may parse the command line as it loads, and these words are not for it.
    name, port = sys.argv.pop(1), int(sys.argv.pop(1))
    serve(load(name), port)
