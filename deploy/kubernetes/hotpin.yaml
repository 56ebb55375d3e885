# A cluster whose executors are pods that the monitors make and delete. docs/operating.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata: {name: hotpin}
data:
  cluster.yaml: |
    pools:
      - name: hotpin-cpu
        provider: kubernetes
        image: hotpin
        max_nodes: 10
        sizes:
          - {name: small, cpus: 2, memory: 4GiB, price: 1}
          - {name: large, cpus: 8, memory: 16GiB, price: 4, weight: 4}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: hotpin-monitor}
---
# Whoever may create a pod can read any secret of its namespace, so give hotpin a namespace of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hotpin-monitor}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hotpin-monitor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hotpin-monitor}
subjects:
  - {kind: ServiceAccount, name: hotpin-monitor}
---
apiVersion: v1
kind: Service
metadata: {name: hotpin-monitor}
spec:
  clusterIP: None
  # A monitor is ready only once storage has reached it.
  publishNotReadyAddresses: true
  selector: {app: hotpin, tier: monitor}
  ports: [{name: zeromq, port: 7470}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: hotpin-monitor}
spec:
  serviceName: hotpin-monitor
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: hotpin, tier: monitor}}
  template:
    metadata: {labels: {app: hotpin, tier: monitor}}
    spec:
      serviceAccountName: hotpin-monitor
      # Pods that are deleted together wait for the schedulers, once the pause below has let those begin to drain.
      terminationGracePeriodSeconds: 40
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: monitor
          image: hotpin
          args:
            - monitor
            - --listen=curve://0.0.0.0:7470
            - --join=curve://hotpin-monitor-0.hotpin-monitor:7470,curve://hotpin-monitor-1.hotpin-monitor:7470
            - --config=/etc/hotpin/cluster.yaml
          env: [{name: HOTPIN_TOKEN, valueFrom: {secretKeyRef: {name: hotpin, key: token}}}]
          readinessProbe: {exec: {command: [hotpin, ping, "curve://127.0.0.1:7470"]}, timeoutSeconds: 10}
          lifecycle: {preStop: {exec: {command: [sleep, "2"]}}}
          volumeMounts: [{name: config, mountPath: /etc/hotpin}]
      volumes: [{name: config, configMap: {name: hotpin}}]
---
# Its volume also holds the blobs, so size it for your models. For more than one member, set
# HOTPIN_STORE to a Redis URL and HOTPIN_BLOBS to an s3:// URL, and drop --store and the volume.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: hotpin-storage}
spec:
  serviceName: hotpin-storage
  replicas: 1
  selector: {matchLabels: {app: hotpin, tier: storage}}
  template:
    metadata: {labels: {app: hotpin, tier: storage}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 7470}
      terminationGracePeriodSeconds: 40
      containers:
        - name: storage
          image: hotpin
          args:
            - storage
            - --listen=curve://0.0.0.0:7470
            - --join=curve://hotpin-monitor-0.hotpin-monitor:7470,curve://hotpin-monitor-1.hotpin-monitor:7470
            - --store=/data/store.db
          env: [{name: HOTPIN_TOKEN, valueFrom: {secretKeyRef: {name: hotpin, key: token}}}]
          lifecycle: {preStop: {exec: {command: [sleep, "2"]}}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: hotpin}
spec:
  selector: {app: hotpin, tier: scheduler}
  ports: [{name: zeromq, port: 7470}, {name: http, port: 7471}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hotpin-scheduler}
spec:
  replicas: 2
  selector: {matchLabels: {app: hotpin, tier: scheduler}}
  template:
    metadata: {labels: {app: hotpin, tier: scheduler}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      # Longer than --drain-timeout, so that calls are ended by hotpin, with a reason.
      terminationGracePeriodSeconds: 35
      containers:
        - name: scheduler
          image: hotpin
          args:
            - scheduler
            - --listen=curve://0.0.0.0:7470
            - --join=curve://hotpin-monitor-0.hotpin-monitor:7470,curve://hotpin-monitor-1.hotpin-monitor:7470
            - --http=0.0.0.0:7471
            # The pod network protects this plain HTTP: the Service has no address outside the cluster, so end TLS
            # at your Ingress. If that network is not trusted, replace this with --tls-cert and --tls-key, and
            # give the readiness probe `scheme: HTTPS`.
            - --allow-plain-http
          env: [{name: HOTPIN_TOKEN, valueFrom: {secretKeyRef: {name: hotpin, key: token}}}]
          readinessProbe: {httpGet: {path: /readyz, port: 7471}, periodSeconds: 2}
