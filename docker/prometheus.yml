rule_files: [alerts.yml]

scrape_configs:
  - job_name: sentinel
    scrape_interval: 15s
    authorization:
      credentials_file: /run/secrets/metrics_key
    static_configs:
      - targets: ["sentinel:8000"]
