# docs/kubernetes.md has the steps.

# Three, or five to bear the loss of two. Remove members before you lower it.
replicas: 3

# Build it from cluster-scripts/Dockerfile. The tag is the chart's appVersion unless you give one.
image:
  repository: quorlock
  tag: ""
  pullSecrets: []

# Each member's volume. Allow five times maxData.
storage:
  size: 5Gi
  className: ""

# Give each pod twice the sum of these two, and 150 MB more.
maxData: 256MiB
maxClientMemory: 128MiB
# A limit on CPU would pause a member, which looks like a failure.
resources:
  requests: { cpu: 500m, memory: 1Gi }
  limits: { memory: 1Gi }

# Serves ZooKeeper clients on port 2181.
zookeeper: false
# Lets callers take locks over HTTP, on port 7381.
httpLocks: false
# Further flags of `quorlock serve`, such as --tls-user-names=uri:spiffe://example.com/*.
extraArgs: []

# Without TLS, whoever reaches a pod can take or break any lock. This says that the network is trusted.
insecure: false

tls:
  enabled: true
  # A cert-manager issuer, such as {name: locks, kind: Issuer}. Without one, you make the secrets.
  issuerRef: {}
  duration: 2160h
  # A ConfigMap whose ca.crt has the authorities to trust. Without one, each secret's own ca.crt counts.
  authorities: ""

# A pod for `kubectl exec`, and a check before each upgrade. Both have the certificate of the user admin.
admin:
  enabled: true
  # Mounts the backups at /backups, for a restore. On a volume that one host has at a time, that can block new ones.
  mountBackups: false

backups:
  enabled: false
  schedule: "17 * * * *"
  keepDays: 7
  # A claim of your own, best on other storage than the members'. Without one, the chart makes one and never deletes it.
  existingClaim: ""
  size: 10Gi
  className: ""

# A ServiceMonitor and alert rules, for the Prometheus operator.
monitoring:
  enabled: false
  # Those by which your Prometheus selects them.
  labels: {}

placement:
  # No two members on one host.
  separateHosts: true
  # Members are spread over zones where there are any. With this, one waits if it cannot be.
  requireZones: false
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

clusterDomain: cluster.local
# "[::]" where pods have IPv6 addresses.
listenHost: 0.0.0.0
