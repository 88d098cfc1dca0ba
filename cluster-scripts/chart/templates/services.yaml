{{- $member := list . "member" }}
# For clients.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quorlock.name" . }}
  labels: {{- include "quorlock.labels" (list . "clients") | nindent 4 }}
spec:
  selector: {{- include "quorlock.labels" $member | nindent 4 }}
  ports:
    - { name: client, port: 7181, targetPort: client }
    - { name: http, port: 7381, targetPort: http }
    {{- if .Values.zookeeper }}
    - { name: zookeeper, port: 2181, targetPort: zookeeper }
    {{- end }}
---
# It gives each member its name, which the others need before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quorlock.name" . }}-members
  labels: {{- include "quorlock.labels" $member | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "quorlock.labels" $member | nindent 4 }}
  ports:
    - { name: client, port: 7181, targetPort: client }
    - { name: peer, port: 7281, targetPort: peer }
    - { name: http, port: 7381, targetPort: http }
