{{/* A CronJob's name has 52 characters at most. */}}
{{- define "quorlock.name" -}}
{{- if gt (len .Release.Name) 45 }}{{ fail "choose a release name of at most 45 characters" }}{{ end -}}
{{ .Release.Name }}
{{- end }}

{{/* What follows a member's pod in its name. */}}
{{- define "quorlock.domain" -}}
{{ include "quorlock.name" . }}-members.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Always the first three pods, so that more replicas change no pod's arguments. */}}
{{- define "quorlock.founders" -}}
{{- range $number := until 3 -}}
{{ if $number }},{{ end }}{{ include "quorlock.name" $ }}-{{ $number }}.{{ include "quorlock.domain" $ }}
{{- end -}}
{{- end }}

{{/* Each of the rest takes the chart's context and a component, such as member or admin. */}}
{{- define "quorlock.labels" -}}
app.kubernetes.io/name: quorlock
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "quorlock.secret" -}}
{{ include "quorlock.name" (first .) }}-{{ last . }}-tls
{{- end }}

{{- define "quorlock.pod" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
# They would set variables whose names begin as quorlock's own do.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $values.placement.nodeSelector }}
tolerations: {{ toJson $values.placement.tolerations }}
{{- end }}

{{- define "quorlock.container" -}}
{{- $ := first . -}}
name: {{ last . }}
image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "quorlock.tlsVolume" -}}
{{- $tls := (first .).Values.tls -}}
{{- if $tls.enabled -}}
- name: tls
  projected:
    defaultMode: 0440
    sources:
      - secret:
          name: {{ include "quorlock.secret" . }}
          items:
            - { key: tls.crt, path: tls.crt }
            - { key: tls.key, path: tls.key }
            {{- if not $tls.authorities }}
            - { key: ca.crt, path: ca.crt }
            {{- else }}
      - configMap:
          name: {{ $tls.authorities | quote }}
          items: [{ key: ca.crt, path: ca.crt }]
            {{- end }}
{{- end -}}
{{- end }}

{{/* The whole folder, since a file that is mounted by subPath is never renewed. */}}
{{- define "quorlock.tlsMount" -}}
{{- if (first .).Values.tls.enabled -}}
- { name: tls, mountPath: /etc/quorlock/tls, readOnly: true }
{{- end -}}
{{- end }}

{{- define "quorlock.clientVariables" -}}
{{- $ := first . -}}
- { name: QUORLOCK_ENDPOINTS, value: {{ include "quorlock.founders" $ | quote }} }
{{- if $.Values.tls.enabled }}
- { name: QUORLOCK_CA, value: /etc/quorlock/tls/ca.crt }
- { name: QUORLOCK_CERT, value: /etc/quorlock/tls/tls.crt }
- { name: QUORLOCK_KEY, value: /etc/quorlock/tls/tls.key }
{{- end }}
{{- end }}

{{- define "quorlock.backupsVolume" -}}
{{- $ := first . -}}
- name: backups
  persistentVolumeClaim:
    claimName: {{ $.Values.backups.existingClaim | default (printf "%s-backups" (include "quorlock.name" $)) | quote }}
{{- end }}
