# hotpin up -d --executors 0 --config examples/provider/cluster.yaml
pools:
  - name: toy
    provider: command
    create: [./toy_cloud.py, create]
    list: [./toy_cloud.py, list]
    delete: [./toy_cloud.py, delete]
    max_nodes: 4
    idle_timeout: 10s
    grace_period: 10s
    poll_interval: 2s
    sizes:
      - {name: small, threads: 2, price: 0.05}
      - {name: large, threads: 8, price: 0.15}
