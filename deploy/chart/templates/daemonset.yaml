apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ipvs-proxy.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ipvs-proxy.labels" . | nindent 6 }}
  minReadySeconds: {{ .Values.minReadySeconds }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "ipvs-proxy.labels" . | nindent 8 }}
        {{- range $name, $value := .Values.podLabels }}
        {{ $name }}: {{ $value | quote }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: ipvs-proxy
        {{- with .Values.config }}
        # The daemon never reloads its file, so a change must replace the pods.
        checksum/config: {{ toYaml . | sha256sum | quote }}
        {{- end }}
        {{- range $name, $value := .Values.podAnnotations }}
        {{ $name }}: {{ $value | quote }}
        {{- end }}
    spec:
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector:
        {{- if .Values.canary }}
        ipvs-proxy/enabled: "true"
        {{- end }}
        {{- range $name, $value := .Values.nodeSelector }}
        {{ $name }}: {{ $value | quote }}
        {{- end }}
      initContainers:
        # Loads modules and writes sysctls, including those outside /proc/sys/net, which the daemon cannot.
        - name: init
          # The kernel loads other modules on demand, but not these. A host that uses nft may lack them.
          command: [sh, -c, 'modprobe -qa ip_tables ip6_tables; exec ipvs-proxy "$@"', init]
          {{- include "ipvs-proxy.command" (dict "root" . "verb" "--init-only") | nindent 10 }}
            - name: modules
              mountPath: /lib/modules
              readOnly: true
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
      containers:
        - name: ipvs-proxy
          {{- include "ipvs-proxy.command" (dict "root" . "verb" "run" "flag" "--net-sysctls=/host/proc/sys/net") | nindent 10 }}
            # To put back a sysctl that something else has changed. The runtime allows no mount inside /proc.
            - name: net-sysctls
              mountPath: /host/proc/sys/net
          {{- include "ipvs-proxy.leastPrivileges" . | nindent 10 }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: {{ .Values.healthPort }}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /livez
              port: {{ .Values.healthPort }}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
      {{- include "ipvs-proxy.pod" . | nindent 6 }}
        - name: modules
          hostPath:
            path: /lib/modules
        - name: net-sysctls
          hostPath:
            path: /proc/sys/net
            type: Directory
