{{- if .Values.backups.enabled }}
{{- $backup := list . "backup" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "quorlock.name" . }}-backup
  labels: {{- include "quorlock.labels" $backup | nindent 4 }}
spec:
  schedule: {{ quote .Values.backups.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 1800
      template:
        metadata:
          labels: {{- include "quorlock.labels" $backup | nindent 12 }}
        spec:
          {{- include "quorlock.pod" $backup | nindent 10 }}
          restartPolicy: Never
          containers:
            - {{ include "quorlock.container" $backup | indent 14 | trim }}
              # Old ones go only after a new one has been saved.
              command:
                - sh
                - -ec
                - |
                  quorlock snapshot save --connect-timeout 1m "/backups/`date -u +%Y%m%dT%H%M%SZ`.backup"
                  find /backups -maxdepth 1 -type f -name '*.backup' -mmin +{{ mul .Values.backups.keepDays 1440 }} -delete
              env: {{- include "quorlock.clientVariables" $backup | nindent 16 }}
              resources: { requests: { cpu: 100m, memory: 64Mi }, limits: {{ toJson (.Values.resources.limits | default dict) }} }
              volumeMounts:
                - { name: backups, mountPath: /backups }
                {{- include "quorlock.tlsMount" $backup | nindent 16 }}
          volumes:
            {{- include "quorlock.backupsVolume" $backup | nindent 12 }}
            {{- include "quorlock.tlsVolume" $backup | nindent 12 }}
{{- if not .Values.backups.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "quorlock.name" . }}-backups
  labels: {{- include "quorlock.labels" $backup | nindent 4 }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: {{ quote .Values.backups.size }} } }
  {{- with .Values.backups.className }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
