"""Works out use and waste over a past window, from the series of dcgm-exporter and kube-state-metrics."""
