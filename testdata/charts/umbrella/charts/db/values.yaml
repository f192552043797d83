resources:
  requests: {cpu: 50m}
exporter:
  resources:
    requests: {cpu: 20m}
