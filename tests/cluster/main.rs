//! Whole-cluster tests, against real node processes. They are one binary, to keep the build quick.
//!
//! T is the session timeout. `QUORLOCK_FULL_SCALE=1` runs the large counts unscaled.

mod backups;
mod bad_input;
mod budgets;
mod certificates;
mod commands;
mod deadlocks;
mod embedding;
mod eviction;
mod examples;
mod failover;
mod flock;
mod flock_scripts;
mod guards;
mod hand_off;
mod harness;
mod health;
mod heavy_work;
mod kinds;
mod leases;
mod limits;
mod links;
mod lost_messages;
mod manual;
mod manual_snippets;
mod members;
mod metrics;
mod outages;
mod own_authority;
mod peers;
mod plain;
mod queues;
mod reads;
mod recovery;
mod releases;
mod security;
mod settings;
mod versions;
mod who;
mod znodes;
mod zookeeper;
