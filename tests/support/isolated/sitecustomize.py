"""Loaded through PYTHONPATH by processes under test: watches the network, and moves the clock."""

import os
import sys
import time


def refuse_outside_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "localhost", "::1", None):
        with open(os.environ["OUTSIDE_HOSTS_LOG"], "a", encoding="utf-8") as log:
            print(host, file=log)
        raise OSError(f"{host} is outside")


sys.addaudithook(refuse_outside_hosts)

if days := os.environ.get("DAYS_LATER"):
    import time_machine

    time_machine.travel(time.time() + int(days) * 86400).start()
