# A model of the file that k3s stages, written for the tests.
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: traefik
  namespace: kube-system
spec:
  chart: https://%{KUBERNETES_API}%/static/charts/traefik-1.0.0.tgz
  failurePolicy: retry
  set:
    global.systemDefaultRegistry: ""
  valuesContent: |-
    priorityClassName: system-cluster-critical
    image: {tag: "1.0"}
