apiVersion: 1

datasources:
  - name: gpuwarden
    uid: gpuwarden # The alert rules name it.
    type: influxdb
    access: proxy
    url: $GPUWARDEN_INFLUXDB_URL
    user: $GPUWARDEN_INFLUXDB_USER
    jsonData:
      version: InfluxQL
      dbName: gpuwarden
      httpMode: POST
      timeInterval: 2s # Twice telemetry.interval_seconds, so that no bucket misses its point.
    secureJsonData:
      password: $GPUWARDEN_INFLUXDB_PASSWORD
