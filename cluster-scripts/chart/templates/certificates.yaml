{{- if and .Values.tls.enabled .Values.tls.issuerRef }}
{{- $name := include "quorlock.name" . }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $wanted := dict "member" true "admin" .Values.admin.enabled "backup" .Values.backups.enabled "metrics" .Values.monitoring.enabled }}
{{- range $component, $isWanted := $wanted }}
{{- if $isWanted }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "quorlock.labels" (list $ $component) | nindent 4 }}
spec:
  secretName: {{ include "quorlock.secret" (list $ $component) }}
  issuerRef: {{ toJson $.Values.tls.issuerRef }}
  duration: {{ quote $.Values.tls.duration }}
  privateKey: { algorithm: ECDSA, size: 256, rotationPolicy: Always }
  {{- if eq $component "member" }}
  commonName: node
  usages: [digital signature, server auth, client auth]
  dnsNames:
    - "*.{{ include "quorlock.domain" $ }}"
    - {{ $service }}.svc.{{ $.Values.clusterDomain }}
    - {{ $service }}.svc
    - {{ $service }}
    - {{ $name }}
    # For kubectl port-forward.
    - localhost
  {{- else }}
  commonName: {{ $component }}
  usages: [digital signature, client auth]
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
