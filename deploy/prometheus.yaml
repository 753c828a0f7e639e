rule_files: [alerts.yaml]
scrape_configs:
  # The rules watch each job whose name begins with `gatecal`. Give each service or proxy a job of its own.
  - job_name: gatecal
    scrape_interval: 15s
    authorization:
      # Mount the secret `gatecal` here, beside this file.
      credentials_file: secret/GATECAL_TOKEN
    # Each pod is scraped, ready or not. The token goes to every pod that matches, so name the namespace.
    kubernetes_sd_configs:
      - role: pod
        namespaces: { names: [default] }
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app, __meta_kubernetes_pod_container_port_name]
        regex: gatecal;http
        action: keep
      - source_labels: [__meta_kubernetes_pod_phase]
        regex: Succeeded|Failed
        action: drop
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
