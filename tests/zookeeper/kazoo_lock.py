"""Runs a command under a kazoo Lock. The arguments are HOSTS PATH TIMES COMMAND..."""

import subprocess
import sys

from kazoo.client import KazooClient

if __name__ == "__main__":
    hosts, path, times, *command = sys.argv[1:]
    client = KazooClient(hosts)
    client.start()
    for _ in range(int(times)):
        with client.Lock(path):
            subprocess.run(command, check=True)
    client.stop()
