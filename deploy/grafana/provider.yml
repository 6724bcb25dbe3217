apiVersion: 1
providers:
  - name: streamdedup
    options:
      path: /etc/grafana/dashboards
