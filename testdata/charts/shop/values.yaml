password: ""
web:
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {cpu: 500m, memory: 128Mi}
  proxyResources:
    requests: {cpu: 20m}
  autoscaling: {minReplicas: 1, maxReplicas: 10}
# Both workers share this key.
workers:
  resources:
    requests: {cpu: 30m}
# The templates also read cron.size, which has no default.
cron:
  replicas: 1
# Not a container's, and the schema takes nothing else here.
volume:
  resources:
    requests: {storage: 1Gi}
