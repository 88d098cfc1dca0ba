# Prometheus alert rules. They expect one job, named quorlock, that scrapes every node of one cluster.
groups:
  - name: quorlock
    rules:
      - alert: QuorlockHasNoQuorum
        expr: absent(quorlock_has_quorum{job="quorlock"} == 1)
        for: 30s
        labels: { severity: page }
        annotations:
          summary: No node has a quorum, so no lock is granted and held ones lapse.

      - alert: QuorlockCannotCommit
        expr: max(quorlock_readiness{state="cannot_commit"}) == 1
        for: 30s
        labels: { severity: page }
        annotations:
          summary: There is a leader, but no majority stores its entries. Look at the members' disks.

      - alert: QuorlockNodeIsNotReady
        expr: quorlock_readiness{state=~"no_quorum|behind|recovering"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: No lock can be taken through {{ $labels.instance }}, whose state is {{ $labels.state }}.

      - alert: QuorlockCertificateExpiresSoon
        expr: quorlock_certificate_expiry_timestamp_seconds - time() < 7 * 86400 and changes(quorlock_certificate_expiry_timestamp_seconds[7d]) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within a week, and has not been renewed for one.

      # For certificates that last hours or days, too.
      - alert: QuorlockCertificateExpires
        expr: quorlock_certificate_expiry_timestamp_seconds - time() < 15 * 60
        labels: { severity: page }
        annotations:
          summary: The certificate of {{ $labels.instance }} expires in minutes, and no new connection will work then.

      - alert: QuorlockCertificateFilesAreUnusable
        expr: quorlock_certificate_files_unusable == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} keeps its old certificates, and would not start again. Its log says why.

      - alert: QuorlockTurnsClientsAway
        expr: increase(quorlock_connections_shed_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} is short of {{ $labels.budget }} for its clients. Its log says more.

      - alert: QuorlockDropsLogLines
        expr: increase(quorlock_log_lines_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The log of {{ $labels.instance }} is flooded, or nothing reads it.

      - alert: QuorlockMemberIsDown
        expr: quorlock_raft_member_up == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Node {{ $labels.member }} does not answer the leader. Start or replace it.

      - alert: QuorlockUpgradeIsUnfinished
        expr: max(quorlock_member_highest_cluster_version) > max(quorlock_cluster_version)
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Some members still run an old release. `quorlock member list` names them.

      - alert: QuorlockLeaderKeepsChanging
        expr: max(delta(quorlock_raft_term[15m])) > 4
        labels: { severity: warning }
        annotations:
          summary: There are repeated elections. Look at the members' network, disks and CPU.

      - alert: QuorlockDiskIsSlow
        expr: histogram_quantile(0.99, rate(quorlock_fsync_seconds_bucket[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Syncs on {{ $labels.instance }} take over 100 ms, and changes wait for them.

      - alert: QuorlockLockIsStuck
        expr: max(quorlock_longest_wait_seconds) > 900
        labels: { severity: warning }
        annotations:
          summary: A waiter has waited for 15 minutes. `quorlock who` shows for whom.

      # It names them if the user that scrapes may read those locks.
      - alert: QuorlockDeadlock
        expr: max by (locks, clients) (quorlock_deadlock) or on () max(quorlock_deadlocks) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Clients {{ $labels.clients }} wait for one another's locks {{ $labels.locks }}. `quorlock who` shows more.

      - alert: QuorlockLockHasRivalRecipes
        expr: max(increase(quorlock_rival_recipes_total[10m])) > 0
        labels: { severity: page }
        annotations:
          summary: Two ZooKeeper recipes that do not exclude each other share a lock, so both can hold it. The log names it.

      - alert: QuorlockSessionsAreExpiring
        expr: max(increase(quorlock_incidents_total{kind="expiry"}[10m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Clients are dying, stalling or cut off. The nodes' logs name them.
