{{- if .Values.monitoring.enabled }}
{{- $name := include "quorlock.name" . }}
{{- $secret := include "quorlock.secret" (list . "metrics") }}
{{- $labels := merge (include "quorlock.labels" (list . "metrics") | fromYaml) .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "quorlock.labels" (list . "member") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      # The alert rules expect this name.
      relabelings: [{ action: replace, targetLabel: job, replacement: quorlock }]
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}.{{ .Release.Namespace }}.svc
        {{- if .Values.tls.authorities }}
        ca: { configMap: { name: {{ quote .Values.tls.authorities }}, key: ca.crt } }
        {{- else }}
        ca: { secret: { name: {{ $secret }}, key: ca.crt } }
        {{- end }}
        cert: { secret: { name: {{ $secret }}, key: tls.crt } }
        keySecret: { name: {{ $secret }}, key: tls.key }
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
