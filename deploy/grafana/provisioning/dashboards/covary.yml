apiVersion: 1
providers:
  - name: Covary
    type: file
    options:
      path: /etc/grafana/dashboards
