"""Records a seed's random steps on ZooKeeper, replays them on another server, and compares."""
