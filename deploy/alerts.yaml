# Prometheus rules for the job "hotpin" of docs/monitoring.md. With several clusters, add the label that tells them apart to each `by`.
groups:
  - name: hotpin
    rules:
      - alert: HotpinUnreachable
        expr: max by (job) (up{job="hotpin"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No scheduler answers Prometheus.
          description: Run `hotpin doctor`. If the cluster is well, check the scrape's address and token.

      - alert: HotpinNoLeader
        expr: count by (job) (hotpin_member_up) unless max by (job) (hotpin_leader) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No monitor leads, so nothing scales and deploys fail.
          description: Pinned functions still answer. A monitor needs a storage member and its store to lead.

      - alert: HotpinStorageDown
        expr: >-
          max by (job) (hotpin_members{tier="storage"}) == 0
          or sum by (job) (rate(hotpin_storage_failures_total[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Storage is gone or failing, so deploys, stored values and jobs fail.
          description: The storage member's log has the cause. Look at the disk, or at Redis.

      - alert: HotpinStoreRefusing
        expr: max by (job) (hotpin_storage_full) == 1 or max by (job) (hotpin_storage_lacks_replica) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store is full, or its Redis has no replica, so submits and deploys fail and jobs wait.
          description: "`hotpin status` says which. Free some space or raise maxmemory, or start a replica."

      - alert: HotpinStoreNearlyFull
        expr: min by (job) (hotpin_storage_free_bytes / hotpin_storage_used_bytes) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store has room for less than a tenth more data.
          description: Free some space on its disk or raise Redis's maxmemory, or give jobs a shorter result_ttl.

      - alert: HotpinStoreDamaged
        expr: max by (job) (hotpin_storage_damaged_records) > 0
        labels: {severity: warning}
        annotations:
          summary: The store has damaged records.
          description: "`hotpin doctor` names each, with its remedy. Check the disk."

      - alert: HotpinMemberSilent
        expr: hotpin_member_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is in the cluster, but a scheduler cannot reach it."
          description: Check its --listen and --advertise, and any firewall.

      - alert: HotpinMemberLost
        expr: sum by (job, tier) (increase(hotpin_lost_members_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A member of the {{ $labels.tier }} tier vanished without a drain."
          description: "`hotpin events` says which, and how it was noticed."

      - alert: HotpinFunctionFailed
        expr: max by (job, function) (hotpin_function_failed) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.function }} refuses its calls."
          description: "`hotpin status` has the error. `hotpin rollback` returns to the version before."

      - alert: HotpinCallsFailing
        expr: >-
          sum by (job, function) (rate(hotpin_calls_total{outcome!~"ok|rejected|cancelled|queue_full"}[5m]))
          / sum by (job, function) (rate(hotpin_calls_total{outcome!~"cancelled|queue_full"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.function }} fail."
          description: The dashboard has its recent errors and its output.

      - alert: HotpinQueueFull
        expr: sum by (job, function) (rate(hotpin_calls_total{outcome="queue_full"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function }} refuses calls because its queue is full."
          description: "`hotpin explain` says what limits its replicas. A long map that overfills a small max_queue does this too, and loses nothing."

      - alert: HotpinOutOfRoom
        expr: max by (job, function) (hotpin_unmet_replicas) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function }} needs replicas that no node has room for."
          description: "Add an executor, or see in `hotpin nodes` why no pool does."

      - alert: HotpinWorkersCrashing
        expr: sum by (job) (increase(hotpin_events_total{kind="crash"}[10m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Workers keep dying.
          description: "`hotpin events` names the function, and the signal or exit code."
