global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: streamdedup
    static_configs:
      - targets: ["streamdedup:9464", "standby:9464"]
