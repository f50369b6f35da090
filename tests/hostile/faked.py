"""sealrun under libfaketime, with which Python's own `sleep` fails."""

import select
import time

from sealrun.cli import main

time.sleep = lambda seconds: select.select([], [], [], seconds)
main()
