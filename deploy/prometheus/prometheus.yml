global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: covary
    authorization:
      credentials_file: /run/secrets/covary_token
    static_configs:
      - targets: ["covary:8642"]
