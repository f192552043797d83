apiVersion: apps/v1
kind: Deployment
metadata:
  name: db
spec:
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: db
          image: test.invalid/pause:1
          imagePullPolicy: Never
          resources: {{- toYaml .Values.resources | nindent 12 }}
        - name: exporter
          image: test.invalid/pause:1
          imagePullPolicy: Never
          resources: {{- toYaml .Values.exporter.resources | nindent 12 }}
