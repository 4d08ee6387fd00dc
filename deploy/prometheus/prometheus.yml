# For the Compose file, whose service names these targets are.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: habitus
    authorization: &token
      credentials_file: /tmp/read-token
    static_configs:
      - targets: ["server:8700"]

  - job_name: habitus-workers
    authorization: *token
    dns_sd_configs:
      - { names: [worker], type: A, port: 8701 }
