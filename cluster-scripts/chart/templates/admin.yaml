{{- if .Values.admin.enabled }}
{{- $admin := list . "admin" }}
# No hook runs `quorlock init`. Tools repeat hooks, and one that ran after a loss of all volumes would found an
# empty cluster, which repeats tokens.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "quorlock.name" . }}-admin
  labels: {{- include "quorlock.labels" $admin | nindent 4 }}
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "quorlock.labels" $admin | nindent 6 }}
  template:
    metadata:
      labels: {{- include "quorlock.labels" $admin | nindent 8 }}
    spec:
      {{- include "quorlock.pod" $admin | nindent 6 }}
      terminationGracePeriodSeconds: 1
      containers:
        - {{ include "quorlock.container" $admin | indent 10 | trim }}
          command: [sleep, infinity]
          env: {{- include "quorlock.clientVariables" $admin | nindent 12 }}
          # Checking a backup takes as much memory as its data.
          resources: { requests: { cpu: 10m, memory: 16Mi }, limits: {{ toJson (.Values.resources.limits | default dict) }} }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
            {{- include "quorlock.tlsMount" $admin | nindent 12 }}
            {{- if .Values.admin.mountBackups }}
            - { name: backups, mountPath: /backups, readOnly: true }
            {{- end }}
      volumes:
        - { name: scratch, emptyDir: {} }
        {{- include "quorlock.tlsVolume" $admin | nindent 8 }}
        {{- if .Values.admin.mountBackups }}
        {{- include "quorlock.backupsVolume" $admin | nindent 8 }}
        {{- end }}
{{- $check := list . "upgrade-check" }}
---
# A rolling update heeds no disruption budget, and would stop a member while another is down.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "quorlock.name" . }}-upgrade-check
  labels: {{- include "quorlock.labels" $check | nindent 4 }}
  annotations: { helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded" }
spec:
  backoffLimit: 1
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels: {{- include "quorlock.labels" $check | nindent 8 }}
    spec:
      {{- include "quorlock.pod" $check | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{ include "quorlock.container" $check | indent 10 | trim }}
          command: [quorlock, member, check]
          env: {{- include "quorlock.clientVariables" $check | nindent 12 }}
          resources: { requests: { cpu: 10m, memory: 16Mi }, limits: { memory: 128Mi } }
          {{- if .Values.tls.enabled }}
          volumeMounts: {{- include "quorlock.tlsMount" $admin | nindent 12 }}
      volumes: {{- include "quorlock.tlsVolume" $admin | nindent 8 }}
          {{- end }}
{{- end }}
