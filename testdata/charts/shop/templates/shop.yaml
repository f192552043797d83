apiVersion: v1
kind: Secret
metadata:
  name: shop
stringData:
  password: {{ quote .Values.password }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: web
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: {{ .Values.web.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.web.autoscaling.maxReplicas }}
{{- include "shop.deployment" (dict "name" "web" "containers" (dict "web" .Values.web.resources "proxy" .Values.web.proxyResources)) }}
{{- range list "mail" "print" }}
{{- include "shop.deployment" (dict "name" . "containers" (dict "worker" $.Values.workers.resources)) }}
{{- end }}
{{- include "shop.deployment" (dict "name" "cron" "replicas" .Values.cron.replicas "containers" (dict "cron" .Values.cron.size)) }}
