{{/* What every container runs. Takes the chart's context as "root", the first argument as "verb", and perhaps a "flag". */}}
{{- define "ipvs-proxy.command" -}}
{{- $values := .root.Values -}}
image: {{ printf "%s:%s" $values.image.repository (toString ($values.image.tag | default .root.Chart.AppVersion)) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
args:
  - {{ .verb | quote }}
  - --config=/var/lib/kube-proxy/{{ $values.configKey }}
  - --hostname-override=$(NODE_NAME)
  {{- with .flag }}
  - {{ . }}
  {{- end }}
  {{- with $values.apiServer }}
  - {{ printf "--master=%s" . | quote }}
  {{- end }}
  {{- range $values.extraArgs }}
  - {{ . | quote }}
  {{- end }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
resources:
  {{- toYaml $values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: config
    mountPath: /var/lib/kube-proxy
    readOnly: true
  - name: xtables-lock
    mountPath: /run/xtables.lock
{{- end }}

{{- define "ipvs-proxy.leastPrivileges" -}}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [NET_ADMIN, NET_RAW]
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{/* It ends with the volumes, so that a caller can add one. */}}
{{- define "ipvs-proxy.pod" -}}
serviceAccountName: {{ .Release.Name }}
hostNetwork: true
hostPID: {{ .Values.hostPID }}
# The cluster's DNS is itself a Service.
dnsPolicy: Default
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
tolerations:
  {{- toYaml .Values.tolerations | nindent 2 }}
volumes:
  - name: config
    configMap:
      name: {{ if .Values.config }}{{ .Release.Name }}{{ else }}{{ required "set existingConfigMap or config" .Values.existingConfigMap }}{{ end }}
  - name: xtables-lock
    hostPath:
      path: /run/xtables.lock
      type: FileOrCreate
{{- end }}

{{- define "ipvs-proxy.labels" -}}
app.kubernetes.io/name: ipvs-proxy
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "ipvs-proxy.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "ipvs-proxy.labels" . | nindent 2 }}
{{- end }}
