# InfluxDB and Grafana, wired together. Put four passwords in .env before the first start:
#   (umask 077; for who in GRAFANA ADMIN AGENT READER; do echo "${who}_PASSWORD=$(openssl rand -hex 16)"; done > .env)
name: gpuwarden

services:
  influxdb:
    image: influxdb:1.12.4
    restart: unless-stopped
    ports: ["127.0.0.1:8086:8086"]
    volumes: ["influxdb:/var/lib/influxdb"]
    environment:
      INFLUXDB_DB: gpuwarden
      INFLUXDB_REPORTING_DISABLED: "true"
      # Every run has a new id, and the default index keeps all series in memory.
      INFLUXDB_DATA_INDEX_VERSION: tsi1
      INFLUXDB_HTTP_LOG_ENABLED: "false"
      # Tenants can reach loopback too, and must not be able to rewrite their bills.
      INFLUXDB_HTTP_AUTH_ENABLED: "true"
      INFLUXDB_ADMIN_USER: admin
      INFLUXDB_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?set it in .env}
      INFLUXDB_WRITE_USER: agent
      INFLUXDB_WRITE_USER_PASSWORD: ${AGENT_PASSWORD:?set it in .env}
      INFLUXDB_READ_USER: reader
      INFLUXDB_READ_USER_PASSWORD: ${READER_PASSWORD:?set it in .env}

  grafana:
    image: grafana/grafana:12.4.10
    restart: unless-stopped
    depends_on: [influxdb]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./provisioning:/etc/grafana/provisioning:ro
      - ./dashboards:/etc/grafana/gpuwarden:ro
    environment:
      GPUWARDEN_INFLUXDB_URL: http://influxdb:8086
      GPUWARDEN_INFLUXDB_USER: reader
      GPUWARDEN_INFLUXDB_PASSWORD: ${READER_PASSWORD:?set it in .env}
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/gpuwarden/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"

volumes:
  influxdb:
  grafana:
