# Prometheus alert rules for nodes that are scraped under the job name "infosys".
# Name this file under rule_files. docs/monitoring.md lists the metrics.
groups:
  - name: infosys
    rules:
      - alert: InfosysDown
        expr: up{job="infosys"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: InfosysNotReady
        expr: infosys_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is up, but its data is not complete"

      - alert: InfosysSourceFailing
        expr: infosys_source_success == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is failing at {{ $labels.instance }}"

      # This includes a source that responds, but serves old data because a source further down is failing.
      - alert: InfosysServingStaleData
        expr: infosys_source_stale == 1 and time() - infosys_source_failing_since_timestamp_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has served stale data from {{ $labels.source }} for over an hour"

      - alert: InfosysStateNotSaved
        expr: infosys_state_error == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory, so a restart could lose data"

      - alert: InfosysSourceLost
        expr: infosys_source_success == 0 and infosys_source_entries{kind!="list"} == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} is failing at {{ $labels.instance }}, and none of its entries is served"

      # Providers and files are excluded: their age also grows while no search needs them or nothing changes.
      - alert: InfosysSourceStale
        expr: infosys_source_age_seconds{kind=~"site|resource|upstream"} > 3600
        labels: {severity: warning}
        annotations:
          summary: "The data of {{ $labels.source }} is {{ $value | humanizeDuration }} old"

      - alert: InfosysFaultyData
        expr: infosys_source_data_errors > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Some data of {{ $labels.source }} is skipped; the node's web page shows the errors"

      - alert: InfosysEntriesDropped
        expr: infosys_entries < 0.8 * max_over_time(infosys_entries[1h])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost a fifth of its entries within the hour"

      - alert: InfosysSlowSearches
        expr: histogram_quantile(0.9, rate(infosys_search_seconds_bucket[10m])) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the searches at {{ $labels.instance }} take over 2.5 s"

      - alert: InfosysRefusingClients
        expr: rate(infosys_refusals_total{limit!="idle_seconds"}[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting clients: {{ $labels.limit }}"
