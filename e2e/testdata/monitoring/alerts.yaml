# For `promtool test rules`: each alert fires in a sick cluster, and none in a well one.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - name: well
    interval: 15s
    input_series:
      - {series: 'up{job="hotpin"}', values: 1x80}
      - {series: 'hotpin_member_up{job="hotpin",member="m1"}', values: 1x80}
      - {series: 'hotpin_leader{job="hotpin",member="m1"}', values: 1x80}
      - {series: 'hotpin_leader{job="hotpin",member="m2"}', values: 0x80}
      - {series: 'hotpin_members{job="hotpin",tier="storage"}', values: 1x80}
      - {series: 'hotpin_storage_failures_total{job="hotpin"}', values: 7x80}
      - {series: 'hotpin_storage_used_bytes{job="hotpin"}', values: 1000x80}
      - {series: 'hotpin_storage_free_bytes{job="hotpin"}', values: 200x80}
      - {series: 'hotpin_storage_full{job="hotpin"}', values: 0x78 1x2}
      - {series: 'hotpin_storage_lacks_replica{job="hotpin"}', values: 0x80}
      - {series: 'hotpin_storage_damaged_records{job="hotpin"}', values: 0x80}
      - {series: 'hotpin_lost_members_total{job="hotpin",tier="executor"}', values: 1x80}
      - {series: 'hotpin_function_failed{job="hotpin",function="f"}', values: 0x80}
      - {series: 'hotpin_unmet_replicas{job="hotpin",function="f"}', values: 0x70 1x10}
      - {series: 'hotpin_calls_total{job="hotpin",function="f",outcome="ok"}', values: 0+100x80}
      - {series: 'hotpin_calls_total{job="hotpin",function="f",outcome="raised"}', values: 0+1x80}
      - {series: 'hotpin_calls_total{job="hotpin",function="f",outcome="cancelled"}', values: 0+100x80}
      - {series: 'hotpin_calls_total{job="hotpin",function="f",outcome="queue_full"}', values: 0x70 9x10}
      - {series: 'hotpin_events_total{job="hotpin",kind="crash"}', values: 0x70 1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}

  - name: sick
    interval: 15s
    input_series:
      - {series: 'up{job="hotpin"}', values: 0x80}
      - {series: 'hotpin_member_up{job="hotpin",member="m1"}', values: 0x80}
      - {series: 'hotpin_members{job="no-member",tier="storage"}', values: 0x80}
      - {series: 'hotpin_storage_failures_total{job="no-store"}', values: 0+1x80}
      - {series: 'hotpin_storage_used_bytes{job="hotpin"}', values: 1000x80}
      - {series: 'hotpin_storage_free_bytes{job="hotpin"}', values: 0x80}
      - {series: 'hotpin_storage_full{job="hotpin"}', values: 1x80}
      - {series: 'hotpin_storage_lacks_replica{job="no-replica"}', values: 1x80}
      - {series: 'hotpin_storage_damaged_records{job="hotpin"}', values: 1x80}
      - {series: 'hotpin_lost_members_total{job="hotpin",tier="executor"}', values: 0x70 1x10}
      - {series: 'hotpin_function_failed{job="hotpin",function="f"}', values: 1x80}
      - {series: 'hotpin_unmet_replicas{job="hotpin",function="f"}', values: 2x80}
      - {series: 'hotpin_calls_total{job="hotpin",function="f",outcome="ok"}', values: 0+100x80}
      - {series: 'hotpin_calls_total{job="hotpin",function="f",outcome="raised"}', values: 0+10x80}
      - {series: 'hotpin_calls_total{job="hotpin",function="f",outcome="queue_full"}', values: 0+500x80}
      - {series: 'hotpin_events_total{job="hotpin",kind="crash"}', values: 0+1x80}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HotpinUnreachable"}', value: 1}
          - {labels: '{alertname="HotpinNoLeader"}', value: 1}
          - {labels: '{alertname="HotpinStorageDown"}', value: 2}
          - {labels: '{alertname="HotpinStoreRefusing"}', value: 2}
          - {labels: '{alertname="HotpinStoreNearlyFull"}', value: 1}
          - {labels: '{alertname="HotpinStoreDamaged"}', value: 1}
          - {labels: '{alertname="HotpinMemberSilent"}', value: 1}
          - {labels: '{alertname="HotpinMemberLost"}', value: 1}
          - {labels: '{alertname="HotpinFunctionFailed"}', value: 1}
          - {labels: '{alertname="HotpinCallsFailing"}', value: 1}
          - {labels: '{alertname="HotpinQueueFull"}', value: 1}
          - {labels: '{alertname="HotpinOutOfRoom"}', value: 1}
          - {labels: '{alertname="HotpinWorkersCrashing"}', value: 1}
