apiVersion: 1

providers:
  - name: gpuwarden
    folder: gpuwarden
    type: file
    options:
      path: /etc/grafana/gpuwarden
