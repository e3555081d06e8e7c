{{- if .Values.config }}
{{- if not .Values.apiServer }}
{{- fail "config needs apiServer: the API server's cluster IP works only after a proxy has programmed it" }}
{{- end }}
{{- $header := dict "apiVersion" "kubeproxy.config.k8s.io/v1alpha1" "kind" "KubeProxyConfiguration" "mode" "ipvs" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ipvs-proxy.metadata" . | nindent 2 }}
data:
  {{ .Values.configKey }}: |
    {{- mergeOverwrite $header .Values.config | toYaml | nindent 4 }}
{{- end }}
