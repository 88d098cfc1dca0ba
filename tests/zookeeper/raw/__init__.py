"""A small ZooKeeper client that checks and hides nothing, so it can send what real ones refuse."""
