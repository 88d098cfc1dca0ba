{{- if not (or .Values.tls.enabled .Values.insecure) }}
{{- fail "without TLS, whoever reaches a pod can take or break any lock; set insecure=true if the network is trusted" }}
{{- end }}
{{- $name := include "quorlock.name" . }}
{{- $member := list . "member" }}
{{- $host := .Values.listenHost }}
{{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "quorlock.labels" $member | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-members
  # No pod is ready until a majority is up, so none may wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "quorlock.labels" $member | nindent 6 }}
  template:
    metadata:
      labels: {{- include "quorlock.labels" $member | nindent 8 }}
    spec:
      {{- include "quorlock.pod" $member | nindent 6 }}
      {{- with .Values.placement.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ ternary "DoNotSchedule" "ScheduleAnyway" .Values.placement.requireZones }}
          labelSelector:
            matchLabels: {{- include "quorlock.labels" $member | nindent 14 }}
      {{- if .Values.placement.separateHosts }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "quorlock.labels" $member | nindent 18 }}
      {{- end }}
      containers:
        - {{ include "quorlock.container" $member | indent 10 | trim }}
          command: [quorlock, serve]
          args:
            - --peers={{ include "quorlock.founders" . }}
            - --peer-advertise=$(POD).{{ include "quorlock.domain" . }}
            - --data-dir=/var/lib/quorlock
            - --listen={{ $host }}:7181
            - --peer-listen={{ $host }}:7281
            - --http-listen={{ $host }}:7381
            - --max-data={{ .Values.maxData }}
            - --max-client-memory={{ .Values.maxClientMemory }}
            {{- if .Values.zookeeper }}
            - --zookeeper-listen={{ $host }}:2181
            {{- end }}
            {{- if .Values.httpLocks }}
            - --http-locks
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- end }}
            {{- if .Values.tls.enabled }}
            - --tls-ca=/etc/quorlock/tls/ca.crt
            - --tls-cert=/etc/quorlock/tls/tls.crt
            - --tls-key=/etc/quorlock/tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: client, containerPort: 7181 }
            - { name: peer, containerPort: 7281 }
            - { name: http, containerPort: 7381 }
            {{- if .Values.zookeeper }}
            - { name: zookeeper, containerPort: 2181 }
            {{- end }}
          # A large snapshot takes a while to load.
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            failureThreshold: 300
          # It asks nothing of the other members, since a restart cannot bring a quorum back.
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            # Name servers can have a pod's old address for 30 s. Until then, the next pod must not go.
            initialDelaySeconds: 30
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/quorlock }
            {{- include "quorlock.tlsMount" $member | nindent 12 }}
      {{- if .Values.tls.enabled }}
      volumes: {{- include "quorlock.tlsVolume" $member | nindent 8 }}
      {{- end }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ quote .Values.storage.size }} } }
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "quorlock.labels" $member | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "quorlock.labels" $member | nindent 6 }}
